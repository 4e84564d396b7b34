pack: us-marketing
description: US marketing contact under the TCPA. A retention offer is marketing. Not legal advice.

# automated: placed by an autodialer, or with a prerecorded or artificial voice.
needs_terms: {call: [automated], text: [automated]}

inputs:
  time_zones: {type: time_zones, optional: true, description: "Every zone that an address or a phone number points to"}
  written_consent: {type: boolean, description: Prior express written consent to marketing calls and texts}
  on_national_registry: {type: boolean}
  registry_checked: {type: date, optional: true, description: When the number was last checked against the registry}
  last_purchase: {type: date, optional: true}
  last_inquiry: {type: date, optional: true}

history:
  marketing_opt_outs: {count: consent_withdrawn, reset_by: consent_given}
  do_not_call_requests: {count: do_not_call, days: 1827, reset_by: consent_given}   # five years
  requests_to_be_left_alone: {count: cease, reset_by: cease_lifted}
  stop_call_requests: {count: stop_call, reset_by: allow_call}
  stop_text_requests: {count: stop_text, reset_by: allow_text}
  stop_email_requests: {count: stop_email, reset_by: allow_email}
  stop_letter_requests: {count: stop_letter, reset_by: allow_letter}

values:
  # Eighteen months and three months, at their shortest.
  exempt_from_registry: >
    written_consent or coalesce(days_since(last_purchase) < 546, false) or coalesce(days_since(last_inquiry) < 89, false)

rules:
  written-consent:
    when: option.automated and not written_consent
    forbid: [call, text]
    reason: Automated marketing needs prior express written consent
    source: 47 CFR 64.1200(a)(2)
    from: 2013-10-16
  solicitation-hours:
    when: not within_hours(time_zones, 8, 21)
    forbid: [call, text]
    reason: It is before 08:00 or after 21:00 where the customer may be
    source: 47 CFR 64.1200(c)(1)
    from: 1992-12-20
  national-registry:
    when: (on_national_registry or days_since(registry_checked) > 31) and not exempt_from_registry
    forbid: [call, text]
    reason: The number is on the do-not-call registry, or was not checked against it within 31 days
    source: 47 CFR 64.1200(c)(2)
    from: 2003-10-01
  company-do-not-call:
    when: do_not_call_requests > 0
    forbid: [call, text]
    reason: The customer asked this company not to call
    source: 47 CFR 64.1200(d)
    from: 1992-12-20
  consent-withdrawn:   # at once and on every channel, which is stricter than the rule
    when: marketing_opt_outs + requests_to_be_left_alone > 0
    forbid: [contact]
    reason: The customer opted out of marketing
    source: 47 CFR 64.1200(a)(10)
    from: 1992-12-20
  no-marketing-calls:
    when: stop_call_requests > 0
    forbid: [call]
    reason: The customer asked for no more calls
    source: 47 CFR 64.1200(a)(10), (d)
    from: 1992-12-20
  no-marketing-texts:
    when: stop_text_requests > 0
    forbid: [text]
    reason: The customer asked for no more texts
    source: 47 CFR 64.1200(a)(10), (d)
    from: 1992-12-20
  no-marketing-emails:
    when: stop_email_requests > 0
    forbid: [email]
    reason: The customer asked for no more emails
    source: 47 CFR 64.1200(a)(10), (d)
    from: 1992-12-20
  no-marketing-letters:
    when: stop_letter_requests > 0
    forbid: [letter]
    reason: The customer asked for no more letters
    source: 47 CFR 64.1200(a)(10), (d)
    from: 1992-12-20
