policy: origination
description: >
  Approve, price, counteroffer, review or decline an instalment loan.
  The starter models were fitted to a simulated book, and the costs are examples.
currency: USD
include: [us-credit]       # adds the legal rules, and the inputs age, military_covered and fraud_alert

inputs:
  amount: {type: number, min: 500, max: 50000, changeable: true, typical: 9000,
           reason_if_high: Amount requested is too high,
           reason_if_low: Amount requested is too low to cover the cost of the loan}
  months: {type: integer, min: 12, max: 60, changeable: true,
           reason_if_high: Repayment term requested is too long, reason_if_low: Repayment term requested is too short}
  income: {type: number, min: 0, optional: true, description: A year,
           reason_if_low: Income is insufficient for the amount requested, reason_if_missing: Income was not stated}
  monthly_debt: {type: number, min: 0, changeable: down, reason_if_high: Existing monthly obligations are too high}
  utilisation: {type: number, min: 0, changeable: down, description: Card balances over card limits,
                reason_if_high: Card balances are too high in relation to limits}
  late_payments: {type: integer, min: 0, description: In 24 months,
                  reason_if_high: Late payments on past or present credit}
  inquiries: {type: integer, min: 0, description: In 6 months, reason_if_high: Too many recent applications for credit}
  history_years: {type: number, min: 0, optional: true, reason_if_low: Credit history is too short,
                  reason_if_missing: No credit history was found}
  homeowner: {type: boolean, reason: Type of residence}
  identity_match: {type: number, min: 0, max: 1, reason_if_low: Identity could not be fully verified}
  device: {type: id, optional: true, description: "The applicant's own device. Leave it out for a shared one, as in a branch"}
  documents_complete: {type: boolean, reason_if_false: The application is incomplete}
  fraud_alert: {type: boolean, internal: true}   # the pack's rule gives the customer the reason

events:
  application: {}            # a follow-up adds none
history:
  # It counts other people, so applying again never counts against an applicant.
  device_applications: {linked: application, through: [device], days: 30, most_shared: 1000,
                        reason_if_high: Other applications came from the same device}

parameters:
  funding_rate: 0.045
  discount_rate: 0.05        # must be below every price
  cost_of_capital: 0.12
  target_margin: 0.03        # a year, on the balance, after all costs
  fee: 0.02                  # deducted from what is paid out
  booking_cost: 120
  review_cost: 45
  documents_cost: 6
  review_catches: 0.9        # the share of fraud that a review finds
  fraud_sends_documents: 0.2
  counteroffer_share: 0.6    # as in the grid
  highest_pd: 0.25           # house cutoffs
  highest_fraud: 0.5
  highest_debt_ratio: 0.55

grids:
  offers: {apr: [0.09, 0.13, 0.18, 0.25], share: [1, 0.6]}

# A riskier applicant never does better, provided that pd, lgd, ead_share and fraud never fall as risk rises.
models:
  pd_asked: {file: models/pd.json, with: {debt_ratio: debt_ratio_asked}}   # sets the price
  pd: {file: models/pd.json}                                                # at the amount offered
  lgd: {file: models/lgd.json}
  ead_share: {file: models/ead_share.json}
  fraud: {file: models/fraud.json}
  churn: {file: models/churn.json}                                          # early repayment
  highest_churn: {file: models/churn.json, with: {rate: 0.25, utilisation: 0}}
  take_up: {file: models/take_up.json}

values:
  # The PD model reads the payment at a standard rate, because the price depends on the PD.
  payment_asked: amount / annuity(0.13 / 12, months)
  debt_ratio_asked:
    value: 12 * (monthly_debt + payment_asked) / max(income, 1)
    reason_if_high: Obligations, with this loan, would be too high in relation to income
    reason_if_missing: Income was not stated
  debt_ratio:
    value: 12 * (monthly_debt + payment_asked * share) / max(income, 1)
    reason_if_high: Obligations, with this loan, would be too high in relation to income
    reason_if_missing: Income was not stated

  # The price is the lowest in the grid that covers the costs and the target margin. It does not read this applicant's
  # take-up or early repayment, so nobody pays more for being unlikely to shop around.
  screening_cost: documents_cost + min(fraud * amount, review_cost + (1 - review_catches) * fraud * amount)
  earning_years: >   # a cautious estimate of balance_years for each dollar lent
    (annuity(discount_rate / 12, months) / annuity(0.09 / 12, months) - 1) / (0.09 - discount_rate)
    * (1 - pd_asked) * (1 - 0.45 * highest_churn)
  risk_rate: >
    funding_rate + target_margin + cost_of_capital * basel_capital(1 - (1 - pd_asked) ** (12 / months), lgd)
    + (pd_asked * ead_share * lgd - fee) / earning_years
  cost_rate: (booking_cost + screening_cost / (1 - fraud)) / (amount * earning_years)
  full_rate: risk_rate + cost_rate
  counter_rate: risk_rate + cost_rate / counteroffer_share
  full_price: 0.09 if full_rate <= 0.09 else 0.13 if full_rate <= 0.13 else 0.18 if full_rate <= 0.18 else 0.25
  counter_price: >
    0.09 if counter_rate <= 0.09 else 0.13 if counter_rate <= 0.13 else 0.18 if counter_rate <= 0.18 else 0.25

  # Who qualifies for a loan. A cutoff that you add to the rules belongs here too.
  highest_payment: highest_debt_ratio * income / 12 - monthly_debt
  affords_full: amount / annuity(full_price / 12, months) <= highest_payment
  affords_counter: amount * counteroffer_share / annuity(counter_price / 12, months) <= highest_payment
  qualifies: >
    not missing(income) and pd_asked <= highest_pd and fraud <= highest_fraud
    and (full_rate <= 0.25 and affords_full or counter_rate <= 0.25 and affords_counter)
  review_pays: review_catches * fraud * amount > review_cost   # also without documents, or withholding them would avoid it

  # The loan that is made, at either decision.
  lends: offer.action == "approve" or final.action == "approve"
  rate: offer.apr if offer.action == "approve" else final.apr if lends else 0.13
  share: offer.share if offer.action == "approve" else final.share if lends else 1
  lent: amount * share
  booked: lends and accepts
  identity_verified: offer == "review" and not concern   # which a fraud alert calls for
  documents_asked: offer == "ask_documents" or offer == "review" and not documents_complete

  # The present value of a year's use of the balance: times a yearly rate, it is money.
  instalment: lent / annuity(rate / 12, months)
  scheduled_years: (instalment * annuity(discount_rate / 12, months) - lent) / (rate - discount_rate)
  balance_years: >
    0 if fraudulent else scheduled_years * (1 - ead_share ** 2 if defaults else 0.55 if repays_early else 1)
  yearly_pd: 1 - (1 - pd) ** (12 / months)

chance:
  fraudulent: {probability: fraud}
  defaults: {probability: pd}
  repays_early: {probability: churn}
  accepts: {probability: 1 if fraudulent else take_up}
  concern:
    description: A review finds that the application is not genuine
    reason_if_true: Information in the application could not be verified
    probability: review_catches if fraudulent and offer == "review" else 0
  documents_arrive:
    reason_if_false: The application is incomplete
    probability: (fraud_sends_documents if fraudulent else 0.8) if documents_asked else 0

decisions:
  offer:
    options:
      loan: &loan
        action: approve
        grid: offers
        lent: amount * option.share
        months: months
        fee_share: fee
        adverse: option.share < 1          # a counteroffer
      review: {action: review}
      ask_documents: {action: contact, channel: email}
      decline: {action: block}
    fallback: review
    expires_after_days: 30
  final:
    when: offer in ["review", "ask_documents"]
    observes: [concern, documents_arrive]
    options:
      loan: *loan
      decline: {action: block}

utilities:
  interest: rate * balance_years + fee * lent if booked else 0
  funding: -funding_rate * balance_years if booked else 0
  capital: -cost_of_capital * basel_capital(yearly_pd, lgd) * balance_years if booked else 0
  credit_loss: >
    -lent * ead_share * lgd / (1 + discount_rate) ** ((1 - ead_share) * months / 12)
    if booked and defaults and not fraudulent else 0
  fraud_loss: -lent if booked and fraudulent else 0
  handling: -booking_cost * booked - review_cost * (offer == "review") - documents_cost * documents_asked
  # Declining an applicant who qualifies is charged what screening them could cost, so that saving it is never the
  # reason. Otherwise a small loan could be declined for a fraud alert, or for the thin margin of a low price.
  turned_away: >
    0 if not qualifies else
    -screening_cost - review_cost * fraud_alert if offer == "decline" else
    -fraud * amount if final == "decline" and not concern and (documents_complete or documents_arrive) else 0

rules:
  price-by-grade:            # so that nobody pays more for being unlikely to shop around
    when: option.apr > (full_price if option.share == 1 else counter_price)
    forbid: [approve]
    reason: The price is above the one for this risk and amount
    internal: true           # a customer is told what lies behind it
  price-floor:
    when: option.apr < (full_price if option.share == 1 else counter_price)
    forbid: [approve]
    reason: The price would not cover the risk and cost of this loan
    internal: true
    legal: false
  full-loan-first:
    when: option.share < 1 and affords_full
    forbid: [approve]
    reason: The applicant can afford the full amount
    legal: false
  review-before-counteroffer:   # a smaller loan is no way round the review that the full one would get
    decision: offer
    when: option.share < 1 and review_pays
    forbid: [approve]
    reason: The applicant's identity must be verified first
    legal: false
  review-with-documents:        # a review also asks for what is missing
    when: fraud_alert or review_pays
    forbid: [ask_documents]
    reason: The applicant's identity must be verified as well
    legal: false
  nothing-to-check:
    when: age < age_to_contract
    forbid: [review, ask_documents]
    reason: No finding could lead to a loan
    legal: false
  documents-first:
    decision: offer
    when: not documents_complete
    forbid: [approve]
    reason: The application is incomplete
    legal: false
  documents-still-missing:
    decision: final
    when: not (documents_complete or documents_arrive)
    forbid: [approve]
    reason: The application is incomplete
    legal: false
  nothing-to-ask-for:
    when: documents_complete
    forbid: [ask_documents]
    reason: No document is missing
    legal: false
  affordability:
    when: option.lent / annuity(option.apr / 12, months) > highest_payment
    forbid: [approve]
    reason: Income is insufficient to carry the payments
    legal: false
  default-cutoff:
    when: pd_asked > highest_pd
    forbid: [approve]
    reason: The risk of default is above our limit
    legal: false
  fraud-cutoff:
    when: fraud > highest_fraud
    forbid: [approve]
    reason: The application could not be verified
    legal: false
  no-price-covers-cost:
    when: (full_rate if option.share == 1 else counter_rate) > 0.25
    forbid: [approve]
    reason: Our highest price would not cover the risk and cost of this loan
    internal: true
    legal: false

risk: {pd: pd, lgd: lgd, ead: [lent, ead_share], pd_months: months}

outcomes:
  defaulted: {type: boolean, tests: pd, after_days: 1825}   # the PD covers the loan's whole life
  loss_share: {type: number, tests: lgd}
  was_fraud: {type: boolean, tests: fraud, after_days: 180}
  accepted: {type: boolean, tests: take_up, after_days: 30}
  profit: {type: number, reward: true, after_days: 1825}

tests_as_of: 2027-01-04T17:00:00Z
tests:
  - name: a sound applicant is approved in full, at the lowest price
    inputs: &sound
      {amount: 10000, months: 36, income: 80000, monthly_debt: 500, utilisation: 0.25, late_payments: 0, inquiries: 1,
       history_years: 12, homeowner: true, identity_match: 0.95, device: d-1, documents_complete: true,
       age: 40, military_covered: false, fraud_alert: false}
    expect: {action: approve, adverse: false, terms: {lent: 10000, apr: 0.09}}
  - name: a small loan is priced to cover its costs, and not declined
    inputs: &small {<<: *sound, amount: 2000, months: 24}
    expect: {option: loan_0.18_1}
  - name: two late payments do not get it on better terms
    inputs: {<<: *small, late_payments: 2}
    expect: {option: loan_0.18_1}
  - name: a payment that is affordable at 13% but not at the offered 18% gets a counteroffer
    inputs: {<<: *small, income: 24000, monthly_debt: 1003}
    expect: {action: approve, adverse: true, terms: {lent: 1200}}
  - name: a payment that is affordable at the offered 9% but not at 13% is approved
    inputs: {<<: *sound, history_years: 25, utilisation: 0.05, inquiries: 0, income: 24000, monthly_debt: 775}
    expect: {option: loan_0.09_1}
  - name: too large a loan for the income gets a counteroffer, and its reason
    inputs: {<<: *sound, amount: 30000, income: 30000}
    expect: {action: approve, adverse: true, terms: {lent: 18000}, reasons: [affordability]}
  - name: a doubtful identity is worth a review
    inputs: {<<: *sound, identity_match: 0.6}
    events: [{kind: application, subject: other, days_ago: 2}]
    expect: {option: review}
  - name: a concern found in that review declines it
    inputs: {<<: *sound, identity_match: 0.6}
    events: [{kind: application, subject: other, days_ago: 2}]
    observed: {offer: review, concern: true, documents_arrive: false}
    expect: {option: decline, reasons: [concern]}
  - name: two other people who applied from the same device lead to a review
    inputs: *sound
    events: &two_others [{kind: application, subject: b, days_ago: 2}, {kind: application, subject: c, days_ago: 9}]
    expect: {option: review}
  - name: the applicant's own earlier applications do not
    inputs: *sound
    events: [{kind: application, days_ago: 2, times: 4}]
    expect: {option: loan_0.09_1}
  - name: an application without a device is linked to nobody
    inputs: {<<: *sound, device: null}
    events: *two_others
    expect: {option: loan_0.09_1}
  - name: withholding documents is no way round a review
    inputs: {<<: *sound, documents_complete: false}
    events: *two_others
    expect: {option: review}
  - name: a fraud alert is checked before any loan
    inputs: {<<: *sound, fraud_alert: true}
    expect: {option: review}
  - name: even where the loan is too small for a review to pay
    inputs: {<<: *small, fraud_alert: true}
    expect: {option: review}
  - name: and once verified it gets the price that it would have had without the alert
    inputs: {<<: *small, fraud_alert: true}
    observed: {offer: review, concern: false, documents_arrive: false}
    expect: {option: loan_0.18_1}
  - name: a fraud alert with missing documents is reviewed too
    inputs: {<<: *small, fraud_alert: true, documents_complete: false}
    expect: {option: review}
  - name: missing documents are asked for
    inputs: {<<: *sound, documents_complete: false}
    expect: {option: ask_documents}
  - name: a poor record is declined, with what counted most
    inputs: {<<: *sound, late_payments: 5, utilisation: 0.95, inquiries: 5, history_years: 2}
    expect: {option: decline, reasons: [late_payments, utilisation]}
  - name: and not for an alert that nobody tried to clear
    inputs: {<<: *sound, late_payments: 5, utilisation: 0.95, inquiries: 5, history_years: 2, fraud_alert: true}
    expect: {option: decline, reasons: [late_payments, utilisation]}
  - name: a loan too small to cover its costs is declined for its amount
    inputs: {<<: *sound, amount: 500, months: 12}
    expect: {option: decline, reasons: [amount, months]}
  - name: a review is no way round the age limit
    inputs: {<<: *sound, age: 17}
    observed: {offer: review, concern: false, documents_arrive: false}
    expect: {option: decline, reasons: [capacity-to-contract]}
