pack: us-card
description: >
  Opening a US credit card or raising its limit. Equal credit opportunity, fraud alerts, the Military Lending Act
  and the CARD Act. Not legal advice.
include: [us-lending]

# yearly_fee_share is a year's fees that are not exempt, as a share of the balance expected.
# minimum_payment is a month's with the whole line drawn, mandatory fees included.
needs_terms: {approve: [apr, yearly_fee_share, minimum_payment]}

inputs:
  income: {type: number, min: 0, description: "A year, with any that the applicant can reasonably reach"}
  own_income:
    type: number
    min: 0
    optional: true
    description: A year, the applicant's own. Needed under 21
    reason_if_missing: Independent income was not stated
  monthly_debt: {type: number, min: 0}
  able_cosigner:
    type: boolean
    optional: true
    description: Aged 21 or more, able to pay, and has signed
    reason_if_missing: No cosigner was named
  card_debt_ratio_limit:
    type: number
    min: 0
    description: The highest ratio of debt payments to income. The law sets no figure, so give yours as a parameter

rules:
  military-card-rate-cap:
    when: military_covered and option.apr + option.yearly_fee_share > 0.36
    forbid: [approve]
    reason: The rate with fees would be above the 36% cap for service members
    source: 32 CFR 232.4(b)
    from: 2017-10-03
  ability-to-pay:
    when: >
      12 * (monthly_debt + option.minimum_payment) > card_debt_ratio_limit * income
      and not (age < 21 and able_cosigner)
    forbid: [approve]
    reason: Income is insufficient for the minimum payments
    source: 12 CFR 1026.51(a)
    from: 2010-02-22
  under-21:
    when: >
      age < 21 and not able_cosigner
      and 12 * (monthly_debt + option.minimum_payment) > card_debt_ratio_limit * own_income
    forbid: [approve]
    reason: Independent income is insufficient for the minimum payments, and there is no cosigner
    source: 12 CFR 1026.51(b)
    from: 2010-02-22
