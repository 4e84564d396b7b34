policy: fraud
description: >
  Let a card transaction through, ask the customer to confirm it, hold it for review, or block it.
  The starter models were fitted to a simulated book, and the costs are examples.
currency: USD

inputs:
  amount: {type: number, min: 0, changeable: down, typical: 60, reason_if_high: The amount is large}
  usual_amount: {type: number, min: 1, description: This customer's median transaction}
  merchant: {type: category, values: [groceries, fuel, dining, travel, electronics, gift_cards],
             reason: This kind of merchant is often used for fraud}
  card_present: {type: boolean, reason_if_false: The card was not present}
  abroad: {type: boolean, reason_if_true: The transaction was made abroad}
  new_device: {type: boolean, reason_if_true: The device has not been used with this card before}
  customer_value: {type: number, min: 0, description: What is lost if the customer leaves, internal: true}
  reachable: {type: boolean, description: A confirmed phone is on file}
  reported_stolen: {type: boolean}

events:
  transaction: {amount: amount}
history:
  in_last_hour: {count: transaction, hours: 1, per: account,
                 reason_if_high: There were many transactions in a short time}
  texts_stopped: {count: stop_text, reset_by: allow_text}
  consent_withdrawals: {count: consent_withdrawn, reset_by: consent_given}

parameters:
  interchange: 0.015
  chargeback_cost: 25
  step_up_cost: 0.05
  review_cost: 6
  leaves_if_blocked: 0.03     # of genuine customers
  leaves_if_bothered: 0.0006  # by a step-up or a hold
  least_for_review: 200

models:
  fraud: {file: models/fraud.json}

values:
  times_usual: {value: amount / usual_amount, reason_if_high: The amount is unusually large for this card}
  opted_out: texts_stopped + consent_withdrawals > 0
  goes_through: screen == "approve" or verdict == "approve"
  bothered: screen in ["step_up", "review"]

chance:
  fraudulent: {probability: fraud}
  cleared:
    description: The customer confirmed it, or the analyst found nothing
    reason_if_false: The transaction could not be confirmed
    probability: >
      (0.15 if fraudulent else 0.93) if screen == "step_up" else
      (0.05 if fraudulent else 0.98) if screen == "review" else 0

decisions:
  screen:
    options:
      approve: {action: approve}
      step_up: {action: contact, channel: text}
      review: {action: review}
      block: {action: block}
    fallback: review
    expires_after_days: 1
  verdict:
    when: bothered
    observes: [cleared]
    options: [approve, block]

utilities:
  fraud_loss: -amount - chargeback_cost if fraudulent and goes_through else 0
  revenue: interchange * amount if goes_through and not fraudulent else 0
  lost_customer: >
    0 if fraudulent else -customer_value * (leaves_if_bothered * bothered if goes_through else leaves_if_blocked)
  handling: -step_up_cost * (screen == "step_up") - review_cost * (screen == "review")

rules:
  stolen-card:
    when: reported_stolen
    require: [block]
    reason: The card was reported lost or stolen
  no-phone:
    when: not reachable
    forbid: [step_up]
    reason: There is no confirmed phone to ask on
  no-texts:
    when: opted_out
    forbid: [text]
    reason: The customer asked for no more texts
  no-penalty-for-closed-contact:
    adverse_only_if_best_with: [contact]
    reason: It would not be blocked if the customer could be asked
    legal: false
  too-small-to-review:       # unless the customer cannot be asked
    when: amount < least_for_review and reachable and not opted_out
    forbid: [review]
    reason: Analysts see only larger amounts
    legal: false

outcomes:
  was_fraud: {type: boolean, tests: fraud, after_days: 90, unaffected: true}   # report it only where it is really known

tests_as_of: 2027-01-04T17:00:00Z
tests:
  - name: an everyday purchase goes through
    inputs: &everyday
      {amount: 45, usual_amount: 50, merchant: groceries, card_present: true, abroad: false, new_device: false,
       customer_value: 900, reachable: true, reported_stolen: false}
    expect: {option: approve}
  - name: an odd one is put to the customer
    inputs: &odd {<<: *everyday, amount: 300, merchant: electronics, card_present: false, new_device: true}
    expect: {option: step_up}
  - name: which goes through once they confirm it
    inputs: *odd
    observed: {screen: step_up, cleared: true}
    expect: {option: approve}
  - name: a customer who has stopped texts gets none, and is not blocked for it
    inputs: *odd
    events: [{kind: stop_text, days_ago: 30}]
    expect: {option: review, forbidden: [step_up]}
  - name: a large odd one is worth an analyst's time
    inputs: {<<: *odd, amount: 2500}
    expect: {option: review}
  - name: one that is almost surely fraud is blocked
    inputs: {<<: *odd, amount: 2500, merchant: gift_cards, abroad: true, customer_value: 100}
    events: [{kind: transaction, hours_ago: 0.2, times: 5}]
    expect: {option: block}
  - name: a stolen card is blocked whatever its score
    inputs: {<<: *everyday, reported_stolen: true}
    expect: {option: block, reasons: [stolen-card]}
