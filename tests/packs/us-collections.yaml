policy: us-collections-boundaries
include: [us-collections]
inputs: {closing_gains: {type: number, default: -1}}
decisions:
  step:
    options:
      ring: {action: contact, channel: call}
      sms: {action: contact, channel: text}
      mail: {action: contact, channel: email}
      post: {action: no_action, channel: letter}
      call: {action: no_action}   # a pack goes by channels, never by names
      close: {action: block}
utilities:
  gain: 2 if step == "ring" else closing_gains if step == "close" else 0
tests_as_of: 2027-01-04T12:00:00-05:00   # a Monday
tests:
  - name: nothing stands against it
    inputs: &ny {time_zones: [America/New_York], state: NY, bankrupt: false, has_attorney: false, dispute_open: false}
    expect: {forbidden: [], valid_until: "2027-01-04T21:00:00-05:00"}
  - {name: bankrupt, inputs: {<<: *ny, bankrupt: true}, expect: {forbidden: &all [ring, sms, mail, post], opens_at: {ring: null}}}
  - {name: attorney, inputs: {<<: *ny, has_attorney: true}, expect: {forbidden: *all}}
  - {name: dispute, inputs: {<<: *ny, dispute_open: true}, expect: {forbidden: *all}}
  - {name: no input is assumed, inputs: {<<: *ny, bankrupt: null}, expect: {error: bankrupt is required}}
  - {name: a misspelt state, inputs: {<<: *ny, state: ma}, expect: {error: "did you mean 'MA'"}}
  - {name: unknown zones, inputs: {<<: *ny, time_zones: []}, expect: {forbidden: &timed [ring, sms, mail], opens_at: {ring: null}}}

  - {name: before eight, inputs: *ny, as_of: "2027-01-04T07:59:59-05:00",
     expect: {forbidden: *timed, opens_at: {ring: "2027-01-04T08:00:00-05:00"}}}
  - {name: at eight, inputs: *ny, as_of: "2027-01-04T08:00:00-05:00", expect: {forbidden: []}}
  - {name: before nine, inputs: *ny, as_of: "2027-01-04T20:59:59-05:00", expect: {forbidden: []}}
  - {name: at nine, inputs: *ny, as_of: "2027-01-04T21:00:00-05:00", expect: {forbidden: *timed}}
  - {name: both coasts wait for the west, inputs: &coasts {<<: *ny, time_zones: [America/New_York, America/Los_Angeles]},
     as_of: "2027-01-04T10:59:00-05:00", expect: {forbidden: *timed, opens_at: {sms: "2027-01-04T11:00:00-05:00"}}}
  - {name: and stop for the east, inputs: *coasts, expect: {valid_until: "2027-01-04T21:00:00-05:00"}}
  - {name: the night the clocks go forward, inputs: *ny, as_of: "2027-03-13T22:00:00-05:00",
     expect: {opens_at: {ring: "2027-03-14T08:00:00-04:00"}}}
  - {name: Arizona keeps its clocks in summer, inputs: {<<: *ny, time_zones: [America/Denver, America/Phoenix]},
     as_of: "2027-07-01T08:30:00-06:00", expect: {forbidden: *timed, opens_at: {ring: "2027-07-01T09:00:00-06:00"}}}

  - {name: six calls, inputs: *ny, events: [{kind: call, days_ago: 1, times: 6}], expect: {forbidden: []}}
  - {name: seven calls leave letters open, inputs: *ny, events: [{kind: call, days_ago: 1, times: 7}],
     expect: {forbidden: [ring], opens_at: {ring: "2027-01-10T12:00:00-05:00"}}}
  - {name: the oldest is just inside the week, inputs: *ny, expect: {forbidden: [ring]},
     events: [{kind: call, times: 6}, {kind: call, time: "2026-12-28T12:00:01-05:00"}]}
  - {name: and just outside, inputs: *ny, events: [{kind: call, times: 6}, {kind: call, days_ago: 7}], expect: {forbidden: []}}
  - {name: a slot that frees at night opens in the morning, inputs: *ny, events: [{kind: call, hours_ago: 14, times: 7}],
     expect: {opens_at: {ring: "2027-01-11T08:00:00-05:00"}}}
  - {name: later-dated calls count, inputs: *ny, events: [{kind: call, days_ago: -2, times: 7}], expect: {forbidden: [ring]}}
  - {name: another debt's do not, inputs: *ny, events: [{kind: call, times: 7, other_account: true}], expect: {forbidden: []}}
  - {name: before Regulation F, inputs: *ny, as_of: "2021-11-28T12:00:00-05:00", events: [{kind: call, times: 7}], expect: {forbidden: []}}
  - {name: on its first day, inputs: *ny, as_of: "2021-11-30T08:00:00-05:00", events: [{kind: call, times: 7}], expect: {forbidden: [ring]}}

  - {name: talked on Monday so not on Sunday, inputs: *ny, as_of: "2027-01-03T20:00:00-05:00",
     events: &talked [{kind: conversation, time: "2026-12-28T20:30:00-05:00"}],
     expect: {forbidden: [ring], opens_at: {ring: "2027-01-04T08:00:00-05:00"}}}
  - {name: but next Monday morning, inputs: *ny, as_of: "2027-01-04T08:00:00-05:00", events: *talked, expect: {forbidden: []}}

  - {name: cease, inputs: *ny, events: [{kind: cease, days_ago: 900}], expect: {forbidden: *all}}
  - {name: cease lifted, inputs: *ny, events: [{kind: cease, days_ago: 9}, {kind: cease_lifted, days_ago: 1}], expect: {forbidden: []}}
  - {name: and asked for again, inputs: *ny, events: [{kind: cease_lifted}, {kind: cease}], expect: {forbidden: *all}}
  - {name: no calls or emails, inputs: *ny, events: [{kind: stop_call}, {kind: stop_email}], expect: {forbidden: [ring, mail]}}
  - {name: no texts or letters, inputs: *ny, events: [{kind: stop_text}, {kind: stop_letter}], expect: {forbidden: [sms, post]}}

  - {name: do not call, inputs: *ny, events: [{kind: do_not_call, days_ago: 3000}], expect: {forbidden: [ring, sms]}}
  - {name: consent withdrawn, inputs: *ny, events: [{kind: consent_withdrawn}], expect: {forbidden: [ring, sms]}}
  - {name: and given again, inputs: *ny, events: [{kind: consent_withdrawn, days_ago: 1}, {kind: consent_given}], expect: {forbidden: []}}
  - {name: notice of a bankruptcy, inputs: *ny, events: [{kind: bankruptcy, other_account: true}], expect: {forbidden: *all}}
  - {name: notice of an attorney, inputs: *ny, events: [{kind: attorney}], expect: {forbidden: *all}}
  - {name: notice of a dispute, inputs: *ny, events: [{kind: dispute}], expect: {forbidden: *all}}
  - {name: about another debt, inputs: *ny, events: [{kind: dispute, other_account: true}], expect: {forbidden: []}}
  - {name: a verified debt, inputs: *ny, events: [{kind: dispute, days_ago: 1}, {kind: dispute_verified}], expect: {forbidden: []}}

  - {name: unanswered calls and voicemail count, inputs: *ny, expect: {forbidden: [ring]},
     events: [{kind: call, result: unanswered, times: 4}, {kind: call, result: voicemail, times: 3}]}
  - {name: busy and dead lines do not, inputs: *ny, expect: {forbidden: []},
     events: [{kind: call, result: busy, times: 7}, {kind: call, result: out_of_service, times: 7}]}
  - {name: a call with a talk is a conversation, inputs: *ny, events: [{kind: call, result: talked}], expect: {forbidden: [ring]}}

  - {name: a dispute closes no account, inputs: {<<: *ny, dispute_open: true, closing_gains: 1}, expect: {option: call}}
  - {name: nor does the night, inputs: {<<: *ny, closing_gains: 1}, as_of: "2027-01-04T23:00:00-05:00", expect: {adverse: false}}
  - {name: nor does it save one, inputs: {<<: *ny, dispute_open: true, closing_gains: 3}, expect: {option: close}}

  - {name: one in Massachusetts, inputs: &ma {<<: *ny, state: MA}, events: [{kind: call}], expect: {forbidden: []}}
  - {name: a text is the second, inputs: *ma, events: [{kind: call}, {kind: text}], expect: {forbidden: [ring, sms]}}
  - {name: Eastern hours hold for a resident who is away, inputs: &away {<<: *ma, time_zones: [America/Denver]},
     as_of: "2027-01-04T21:00:00-05:00", expect: {forbidden: [ring, sms]}}
  - {name: until nine, inputs: *away, as_of: "2027-01-04T20:59:00-05:00", expect: {forbidden: []}}
