pack: us-collections
description: >
  Contact about US consumer debts. Regulation F, the bankruptcy stay and Massachusetts. Regulation F binds debt
  collectors and the Massachusetts rule binds creditors; this pack holds everyone to both. Not legal advice.

retention: {days: 1096, since: last_decision, source: 12 CFR 1006.100(a)}

inputs:
  time_zones:
    type: time_zones
    optional: true
    holds_for: subject
    description: Every zone that an address or a phone number points to
  state:
    type: category
    holds_for: subject
    values: [AL, AK, AZ, AR, CA, CO, CT, DE, DC, FL, GA, HI, ID, IL, IN, IA, KS, KY, LA, ME, MD, MA, MI, MN,
             MS, MO, MT, NE, NV, NH, NJ, NM, NY, NC, ND, OH, OK, OR, PA, RI, SC, SD, TN, TX, UT, VT, VA, WA,
             WV, WI, WY, AS, GU, MP, PR, VI, AA, AE, AP, abroad]
  bankrupt: {type: boolean, holds_for: subject, description: "A bankruptcy was filed, or this debt was discharged"}
  has_attorney: {type: boolean, holds_for: account, description: An attorney is known to handle this debt}
  dispute_open: {type: boolean, holds_for: account,
                 description: "Disputed in writing in the validation period, and not yet verified"}

history:
  # A call that rings unanswered or reaches voicemail counts. One that never connects to the number does not.
  calls_in_7_days: {count: call, days: 7, per: account, except_results: [busy, out_of_service]}
  calls_and_texts_in_7_days: {count: [call, text], days: 7, per: account, except_results: [busy, out_of_service]}
  last_conversation: {last: conversation, days: 9, per: account}
  cease_requests: {count: cease, reset_by: cease_lifted, per: account}
  stop_call_requests: {count: stop_call, reset_by: allow_call}
  stop_text_requests: {count: stop_text, reset_by: allow_text}
  stop_email_requests: {count: stop_email, reset_by: allow_email}
  stop_letter_requests: {count: stop_letter, reset_by: allow_letter}
  no_phone_requests: {count: [do_not_call, consent_withdrawn], reset_by: consent_given}
  bankruptcy_notices: {count: bankruptcy, reset_by: bankruptcy_dismissed}
  attorney_notices: {count: attorney, reset_by: attorney_withdrawn, per: account}
  dispute_notices: {count: dispute, reset_by: dispute_verified, per: account}

rules:
  bankruptcy-stay:
    when: bankrupt or bankruptcy_notices > 0
    forbid: [contact]
    reason: Collection is stayed by a bankruptcy
    source: 11 USC 362(a)(6), 524(a)(2)
    from: 1979-10-01
  # The Fair Debt Collection Practices Act has held these since 1978. Regulation F restates them.
  cease-request:
    when: cease_requests > 0
    forbid: [contact]
    reason: The customer asked for contact to cease, or refused to pay
    source: 12 CFR 1006.6(c)
    from: 1978-03-20
  attorney:
    when: has_attorney or attorney_notices > 0
    forbid: [contact]
    reason: The customer is represented by an attorney
    source: 12 CFR 1006.6(b)(2)
    from: 1978-03-20
  dispute:
    when: dispute_open or dispute_notices > 0
    forbid: [contact]
    reason: The debt is disputed and not yet verified
    source: 12 CFR 1006.38(d)
    from: 1978-03-20
  collection-hours:
    when: not within_hours(time_zones, 8, 21)
    forbid: [call, text, email]
    reason: It is before 08:00 or after 21:00 where the customer may be
    source: 12 CFR 1006.6(b)(1)
    from: 1978-03-20
  seven-calls:
    when: calls_in_7_days >= 7
    forbid: [call]
    reason: Seven calls were already placed or planned within seven days
    source: 12 CFR 1006.14(b)(2)(i)(A)
    from: 2021-11-30
  week-after-conversation:   # its date is day one: talk on Monday, and call again next Monday
    when: local_days_since(last_conversation, time_zones) < 7
    forbid: [call]
    reason: There was a telephone conversation in the last seven days
    source: 12 CFR 1006.14(b)(2)(i)(B)
    from: 2021-11-30
  asked-to-stop-calls:
    when: stop_call_requests > 0
    forbid: [call]
    reason: The customer asked for no more calls
    source: 12 CFR 1006.14(h)
    from: 2021-11-30
  asked-to-stop-texts:
    when: stop_text_requests > 0
    forbid: [text]
    reason: The customer asked for no more texts
    source: 12 CFR 1006.14(h)
    from: 2021-11-30
  asked-to-stop-emails:
    when: stop_email_requests > 0
    forbid: [email]
    reason: The customer asked for no more emails
    source: 12 CFR 1006.14(h)
    from: 2021-11-30
  asked-to-stop-letters:
    when: stop_letter_requests > 0
    forbid: [letter]
    reason: The customer asked for no more letters
    source: 12 CFR 1006.14(h)
    from: 2021-11-30
  asked-not-to-phone:   # a text counts as a call under the TCPA
    when: no_phone_requests > 0
    forbid: [call, text]
    reason: The customer asked not to be called, or withdrew their consent
    source: 12 CFR 1006.14(h); 47 CFR 64.1200(a)(1)
    from: 1992-12-20
  massachusetts-two-a-week:
    when: state == "MA" and calls_and_texts_in_7_days >= 2
    forbid: [call, text]
    reason: Two calls or texts were already made or planned within seven days
    source: 940 CMR 7.04(1)(f)
    from: 2012-03-02
  massachusetts-hours:
    when: state == "MA" and not within_hours("America/New_York", 8, 21)
    forbid: [call, text]
    reason: It is before 08:00 or after 21:00 Eastern
    source: 940 CMR 7.04(1)(g)
    from: 2012-03-02
  # Nobody may be worse off for using a right, for the time of day, or for a shortage of agents.
  no-penalty-for-closed-contact:
    adverse_only_if_best_with: [contact, review]
    reason: It would not be chosen if every contact and review were open
    source: 12 CFR 1002.2(z) and 1002.4(a), on the use of a consumer credit right
    from: 1977-03-23
