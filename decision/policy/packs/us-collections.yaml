pack: us-collections
description: >
  Contact about US consumer debts. Regulation F, the bankruptcy stay and Massachusetts. Regulation F binds debt
  collectors and the Massachusetts rule binds creditors; this pack holds everyone to both. Not legal advice.

retention: {days: 1096, since: last_decision, source: 12 CFR 1006.100(a)}

inputs:
  time_zones: {type: time_zones, optional: true, description: "Every zone that an address or a phone number points to"}
  state:
    type: category
    values: [AL, AK, AZ, AR, CA, CO, CT, DE, DC, FL, GA, HI, ID, IL, IN, IA, KS, KY, LA, ME, MD, MA, MI, MN,
             MS, MO, MT, NE, NV, NH, NJ, NM, NY, NC, ND, OH, OK, OR, PA, RI, SC, SD, TN, TX, UT, VT, VA, WA,
             WV, WI, WY, AS, GU, MP, PR, VI, AA, AE, AP, abroad]
  bankrupt: {type: boolean, description: "A bankruptcy was filed, or this debt was discharged"}
  has_attorney: {type: boolean, description: An attorney is known to handle this debt}
  dispute_open: {type: boolean, description: "Disputed in writing in the validation period, and not yet verified"}

history:
  calls_in_7_days: {count: call, days: 7, per: account}
  calls_and_texts_in_7_days: {count: [call, text], days: 7, per: account}
  last_conversation: {last: conversation, days: 9, per: account}
  cease_requests: {count: cease, reset_by: cease_lifted, per: account}
  stop_call_requests: {count: stop_call, reset_by: allow_call}
  stop_text_requests: {count: stop_text, reset_by: allow_text}
  stop_email_requests: {count: stop_email, reset_by: allow_email}
  stop_letter_requests: {count: stop_letter, reset_by: allow_letter}

rules:
  bankruptcy-stay:
    when: bankrupt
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
    when: has_attorney
    forbid: [contact]
    reason: The customer is represented by an attorney
    source: 12 CFR 1006.6(b)(2)
    from: 1978-03-20
  dispute:
    when: dispute_open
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
    reason: Seven calls were already placed in seven days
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
  massachusetts-two-a-week:
    when: state == "MA" and calls_and_texts_in_7_days >= 2
    forbid: [call, text]
    reason: Two calls or texts were already made in seven days
    source: 940 CMR 7.04(1)(f)
    from: 2012-03-02
  massachusetts-hours:
    when: state == "MA" and not within_hours("America/New_York", 8, 21)
    forbid: [call, text]
    reason: It is before 08:00 or after 21:00 Eastern
    source: 940 CMR 7.04(1)(g)
    from: 2012-03-02
