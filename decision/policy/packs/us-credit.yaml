pack: us-credit
description: US instalment loans. Equal credit opportunity, fraud alerts and the Military Lending Act. Not legal advice.
include: [us-lending]

# apr is the yearly interest rate. fee_share is all fees, insurance and add-ons, as a share of the loan.
needs_terms: {approve: [apr, months, fee_share]}

rules:
  military-rate-cap:
    when: military_covered and apr(option.apr, option.months, option.fee_share) > 0.36
    forbid: [approve]
    reason: The rate with fees would be above the 36% cap for service members
    source: 32 CFR 232.4(b)
    from: 2016-10-03
