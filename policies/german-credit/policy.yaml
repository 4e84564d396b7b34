policy: german-credit
description: Approve or decline a consumer loan. The loans are real, and the prices and costs are assumptions.
currency: DM   # Deutsche Mark

inputs:
  credit_amount:
    type: number
    min: 1
    reason_if_high: Amount requested is too high
    reason_if_low: Amount requested is too low to cover the cost of the loan
  duration_in_month:
    type: integer
    min: 1
    max: 120
    reason_if_high: Repayment period is too long
    reason_if_low: Repayment period is too short to cover the cost of the loan
  status_of_existing_checking_account: {type: category, reason: Balance of the checking account indicates a higher risk}
  credit_history: {type: category, reason: Past credit record indicates a higher risk}
  purpose: {type: category, reason: Purpose of the loan indicates a higher risk}
  savings_account_and_bonds: {type: category, reason: Level of savings indicates a higher risk}
  present_employment_since: {type: category, reason: Length of employment indicates a higher risk}
  installment_rate_in_percentage_of_disposable_income:
    type: integer
    min: 1
    max: 4
    reason_if_high: Payments are too high in relation to income
    reason_if_low: Payments are unusually low in relation to income
  other_debtors_or_guarantors: {type: category, reason: Guarantor or co-applicant status indicates a higher risk}
  present_residence_since:
    type: integer
    min: 1
    max: 4
    reason_if_high: Time at the current address is longer than for our safest borrowers
    reason_if_low: Time at the current address is too short
  property: {type: category, reason: Type of assets held indicates a higher risk}
  other_installment_plans: {type: category, reason: Other instalment plans indicate a higher risk}
  housing: {type: category, reason: Type of housing indicates a higher risk}
  number_of_existing_credits_at_this_bank:
    type: integer
    min: 0
    reason_if_high: Too many existing loans with us
    reason_if_low: Too few existing loans with us
  job: {type: category, reason: Type of employment indicates a higher risk}
  number_of_people_being_liable_to_provide_maintenance_for:
    type: integer
    min: 0
    reason_if_high: Too many dependants
    reason_if_low: Fewer dependants than our safest borrowers have
  telephone: {type: category, reason: Telephone registration indicates a higher risk}
  age_in_years: {type: integer, min: 0, protected: true}

parameters:                # all assumed
  lending_rate: 0.10       # a year
  funding_rate: 0.06       # a year
  loss_share: 0.60         # of the amount, on a bad loan
  handling_cost: 20        # for each loan made

models:
  pd: {file: models/pd.json}

values:
  instalment: credit_amount / annuity(lending_rate / 12, duration_in_month)
  margin: instalment * annuity(funding_rate / 12, duration_in_month) - credit_amount

chance:
  bad: {probability: pd}

decisions:
  application:
    options:
      approve: {action: approve, monthly_payment: "round(instalment, 2)"}
      decline: {action: block}

utilities:
  interest: margin if application == "approve" and not bad else 0
  loss: -loss_share * credit_amount if application == "approve" and bad else 0
  handling: -handling_cost if application == "approve" else 0

rules:
  adult:
    when: age_in_years < 18
    forbid: [approve]
    reason: Under the age to contract

risk: {pd: pd, lgd: 0.6, ead: credit_amount, pd_months: duration_in_month}

outcomes:
  defaulted: {type: boolean, tests: pd, unaffected: true}   # every one of these loans was made
  profit: {type: number, reward: true}
  stands_for: {type: number, weight: true}   # undoes the oversampling of bad loans

tests:
  - name: a minor is declined, however safe the loan
    inputs:
      credit_amount: 2000
      duration_in_month: 24
      status_of_existing_checking_account: no checking account
      credit_history: existing credits paid back duly till now
      purpose: radio/television
      savings_account_and_bonds: ... >= 1000 DM
      present_employment_since: 4 <= ... < 7 years
      installment_rate_in_percentage_of_disposable_income: 2
      other_debtors_or_guarantors: none
      present_residence_since: 2
      property: real estate
      other_installment_plans: none
      housing: own
      number_of_existing_credits_at_this_bank: 1
      job: skilled employee / official
      number_of_people_being_liable_to_provide_maintenance_for: 1
      telephone: none
      age_in_years: 17
    expect: {option: decline, forbidden: [approve]}
