pack: us-lending
description: What us-credit and us-card share. Include one of those. Not legal advice.

# Regulation B: prohibited bases (12 CFR 1002.2(z)) stay out of models and house rules, and reasons are specific
# (1002.9(b)(2)).
protects: [race, color, ethnicity, religion, national_origin, sex, gender, marital_status, age, date_of_birth,
           birth_date, public_assistance]
prohibited_bases: true
needs_reasons: true

# 25 months from the notice, which may follow a counteroffer by 90 days.
retention: {days: 855, source: 12 CFR 1002.12(b)}

inputs:
  age: {type: integer, min: 0, protected: true}
  military_covered:
    type: boolean
    protected: true
    description: On active duty, or a dependant, and the product is not exempt (mortgages and purchase-money loans are)
  fraud_alert: {type: boolean, description: The credit report carries a fraud or active-duty alert}
  identity_verified: {type: boolean, description: Identity was verified in the way that the alert asks}

parameters:
  age_to_contract: 18   # set by each state, and higher in a few

rules:
  capacity-to-contract:
    when: age < age_to_contract
    forbid: [approve]
    reason: Under the age to enter into a credit contract
    source: 12 CFR 1002.6(b)(2)(i) and state law
    from: 1977-03-23
  fraud-alert:
    when: fraud_alert and not identity_verified
    forbid: [approve]
    reason: Identity was not verified after a fraud alert
    source: 15 USC 1681c-1(h)
    from: 2004-12-01
