policy: retention
description: >
  Which offer, if any, keeps a customer who might leave: uplift times lifetime value, less its cost.
  The starter models were fitted to a simulated book, and the costs are examples.
currency: USD
include: [us-marketing]    # adds time_zones, written_consent, the registry's inputs, and the legal rules

inputs:
  months_on_book: {type: integer, min: 0}
  monthly_spend: {type: number, min: 0}
  spend_change: {type: number, description: "This quarter against the last: -0.3 is a fall of 30%"}
  products: {type: integer, min: 1}
  complaints: {type: integer, min: 0}
  dormant: {type: boolean, description: No use in six months}
  utilisation: {type: number, min: 0}
  late_payments: {type: integer, min: 0}

history:
  recent_offers: {count: [call, email], days: 90}

parameters:
  loss_on_default: 1800
  highest_pd: 0.12
  least_uplift: 0.01

models:
  stay: {file: models/stay.json, with: {approach: offer}}
  stay_anyway: {file: models/stay.json, with: {approach: "'nothing'"}}
  lifetime_value: {file: models/lifetime_value.json}
  pd: {file: models/pd.json}

chance:
  stays: {probability: stay}
  defaults: {probability: pd}

decisions:
  offer:
    options:
      nothing: {action: no_action, gift: 0, cost: 0}
      fee_waiver: {action: contact, channel: email, gift: 40, cost: 0.1}
      bonus: {action: contact, channel: call, automated: false, gift: 100, cost: 9}
    fallback: nothing

utilities:
  kept_value: lifetime_value if stays and not defaults else 0
  kept_risk: -loss_on_default if stays and defaults else 0
  gift: -offer.gift if stays else 0      # also paid to those who would have stayed anyway
  handling: -offer.cost

rules:
  one-offer-a-quarter:
    when: recent_offers > 0
    forbid: [contact]
    reason: The customer was already called or emailed in the last 90 days
    legal: false
  no-uplift:
    when: stay - stay_anyway < least_uplift
    forbid: [contact]
    reason: The customer would stay anyway, or be pushed away by contact
    legal: false
  likely-to-default:
    when: pd > highest_pd
    forbid: [contact]
    reason: The risk of default is too high to pay for keeping the account
    legal: false

outcomes:
  stayed: {type: boolean, tests: stay, after_days: 180}
  defaulted: {type: boolean, tests: pd, after_days: 365, unaffected: true}

tests_as_of: 2027-01-04T17:00:00Z
tests:
  - name: a valuable customer who has complained is called with a bonus
    inputs: &unhappy
      {months_on_book: 30, monthly_spend: 2500, spend_change: -0.1, products: 2, complaints: 2, dormant: false,
       utilisation: 0.2, late_payments: 0, time_zones: [America/Denver], written_consent: true,
       on_national_registry: false}
    expect: {option: bonus}
  - name: one whose spending is fading gets the cheaper offer
    inputs: {<<: *unhappy, complaints: 0, spend_change: -0.45, monthly_spend: 1200}
    expect: {option: fee_waiver}
  - name: one who stays anyway gets nothing
    inputs: {<<: *unhappy, complaints: 0, spend_change: 0.2, products: 4, months_on_book: 140}
    expect: {option: nothing}
  - name: contact would only remind a dormant customer to leave
    inputs: {<<: *unhappy, dormant: true, complaints: 0}
    expect: {option: nothing, forbidden: [fee_waiver, bonus]}
  - name: one who is likely to default is not paid to stay
    inputs: {<<: *unhappy, late_payments: 4, utilisation: 0.95}
    expect: {option: nothing, forbidden: [fee_waiver, bonus]}
  - name: one who opted out is left alone
    inputs: *unhappy
    events: [{kind: consent_withdrawn, days_ago: 400}]
    expect: {option: nothing, forbidden: [fee_waiver, bonus]}
