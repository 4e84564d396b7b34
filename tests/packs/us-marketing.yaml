policy: us-marketing-boundaries
include: [us-marketing]
decisions:
  offer:
    options:
      agent: {action: contact, channel: call, automated: false}
      sms: {action: contact, channel: text, automated: true}
      mail: {action: contact, channel: email}
      post: {action: contact, channel: letter}
      nothing: {action: no_action}
tests_as_of: 2027-01-04T12:00:00-06:00
tests:
  - {name: with consent, inputs: &agreed {time_zones: [America/Chicago], written_consent: true, on_national_registry: true},
     expect: {forbidden: []}}
  - {name: without it only by hand, expect: {forbidden: [sms]},
     inputs: &cold {<<: *agreed, written_consent: false, on_national_registry: false, registry_checked: 2026-12-05}}
  - {name: the check is stale, inputs: {<<: *cold, registry_checked: 2026-12-04}, expect: {forbidden: &phone [agent, sms]}}
  - {name: it goes stale this evening, inputs: *cold, expect: {valid_until: "2027-01-05T00:00:00.001Z"}}
  - {name: on the registry, inputs: &listed {<<: *cold, on_national_registry: true}, expect: {forbidden: *phone}}
  - {name: a purchase within 18 months, inputs: {<<: *listed, last_purchase: 2025-07-08}, expect: {forbidden: [sms]}}
  - {name: one before, inputs: {<<: *listed, last_purchase: 2025-07-03}, expect: {forbidden: *phone}}
  - {name: an inquiry within 3 months, inputs: {<<: *listed, last_inquiry: 2026-10-08}, expect: {forbidden: [sms]}}
  - {name: one before that, inputs: {<<: *listed, last_inquiry: 2026-10-03}, expect: {forbidden: *phone}}
  - {name: before eight, inputs: *agreed, as_of: "2027-01-04T07:59:59-06:00", expect: {forbidden: *phone}}
  - {name: at eight, inputs: *agreed, as_of: "2027-01-04T08:00:00-06:00", expect: {forbidden: []}}
  - {name: at nine, inputs: *agreed, as_of: "2027-01-04T21:00:00-06:00", expect: {forbidden: *phone}}
  - {name: do not call for five years, inputs: *agreed, events: [{kind: do_not_call, days_ago: 1826}], expect: {forbidden: *phone}}
  - {name: and no longer, inputs: *agreed, events: [{kind: do_not_call, days_ago: 1827}], expect: {forbidden: []}}
  - {name: an opt-out ends all marketing, inputs: *agreed, events: [{kind: consent_withdrawn, other_account: true}],
     expect: {forbidden: [agent, sms, mail, post]}}
  - {name: until consent is given anew, inputs: *agreed, expect: {forbidden: []},
     events: [{kind: consent_withdrawn, days_ago: 2}, {kind: consent_given, days_ago: 1}]}
  - {name: no calls or emails, inputs: *agreed, events: [{kind: stop_call}, {kind: stop_email}], expect: {forbidden: [agent, mail]}}
  - {name: no texts or letters, inputs: *agreed, events: [{kind: stop_text}, {kind: stop_letter}], expect: {forbidden: [sms, post]}}
