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
  card: {type: id, optional: true, description: A token for the card and never its number}
  device: {type: id, optional: true, description: The customer's phone or browser}
  merchant_id: {type: id, optional: true}

events:
  transaction: {amount: amount}   # every attempt counts, even one that is blocked
history:
  # Velocity and spend.
  in_last_hour: {count: transaction, per: account, hours: 1,
                 reason_if_high: There were many transactions in a short time}
  card_today: {count: transaction, per: card, hours: 24, reason_if_high: The card was used many times in a day}
  card_spend: {sum: transaction, per: card, hours: 24, reason_if_high: Spending on the card was high in the last day}
  device_today: {count: transaction, per: device, hours: 24, reason_if_high: The device was used many times in a day}
  device_spend: {sum: transaction, per: device, hours: 24,
                 reason_if_high: Spending from the device was high in the last day}
  device_cards: {distinct: card, of: transaction, per: device, days: 7,
                 reason_if_high: Several cards were used on the same device}

  # Frauds that have been reported. The merchant's rate leaves out the last week, whose frauds are not yet known.
  card_frauds: {count: was_fraud, per: card, days: 90, reason_if_high: Fraud was recently reported on this card}
  fraud_neighbours: {linked: was_fraud, through: [card, device], days: 90,
                     reason_if_high: A card or device was shared with an account on which fraud was reported}
  merchant_fraud_rate: {mean: was_fraud, of: transaction, per: merchant_id, days: 30, ends_days_ago: 7,
                        reason_if_high: Fraud was recently reported at this merchant,
                        reason_if_missing: We have no recent record of this merchant}

  # Lists, which `decision list` changes. A card is allowed for a week, such as when its holder says that they will travel.
  card_is_blocked: {listed: blocked_cards, per: card, reason_if_true: The card is blocked}
  card_is_allowed: {listed: allowed_cards, per: card, days: 7, internal: true}

  # The customer's wishes.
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
  most_if_allowed: 500        # above this amount, a card on the allow list is screened like any other

models:
  fraud: {file: models/fraud.json}

values:
  times_usual: {value: amount / usual_amount, reason_if_high: The amount is unusually large for this card}
  on_block_list: not missing(card) and card_is_blocked
  on_allow_list: not missing(card) and card_is_allowed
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
  blocked-card:
    when: on_block_list
    require: [block]
    reason: The card is blocked
  allowed-card:
    decision: screen
    when: on_allow_list and amount <= most_if_allowed and not (on_block_list or reported_stolen)
    require: [approve]
    reason: The card is on the allow list
    legal: false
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
  # A transaction that went through counts as genuine if no fraud is reported in 90 days. A blocked one stays unknown.
  was_fraud: {type: boolean, tests: fraud, after_days: 90, if_unreported: false, unaffected: true}

tests_as_of: 2027-01-04T17:00:00Z
tests:
  - name: an everyday purchase goes through
    inputs: &everyday
      {amount: 45, usual_amount: 50, merchant: groceries, card_present: true, abroad: false, new_device: false,
       customer_value: 900, reachable: true, reported_stolen: false, card: card-1, device: phone-1, merchant_id: shop-1}
    expect: {option: approve}
  - name: so does one without ids
    inputs: {<<: *everyday, card: null, device: null, merchant_id: null}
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
    events: [{kind: transaction, hours_ago: 0.2, times: 5, amount: 400}]
    expect: {option: block}
  - name: a stolen card is blocked whatever its score
    inputs: {<<: *everyday, reported_stolen: true}
    expect: {option: block, reasons: [stolen-card]}

  # One online purchase, with different histories. An event has the request's customer and ids unless it names others.
  - name: an online purchase with no history goes through
    inputs: &online {<<: *everyday, amount: 180, merchant: electronics, card_present: false}
    expect: {option: approve}
  - name: a burst of purchases is put to the customer
    inputs: *online
    events: [{kind: transaction, hours_ago: 0.5, times: 4, amount: 5}]
    expect: {option: step_up}
  - name: so is a day of heavy spending on the card
    inputs: *online
    events: [{kind: transaction, hours_ago: 5, times: 8, amount: 250, ids: {device: phone-2}}]
    expect: {option: step_up}
  - name: or from the device
    inputs: *online
    events: [{kind: transaction, hours_ago: 5, times: 8, amount: 400, subject: b, ids: {card: card-2}}]
    expect: {option: step_up}
  - name: or a device on which several cards were tried
    inputs: *online
    events:
      - {kind: transaction, days_ago: 2, subject: b, ids: {card: card-2}}
      - {kind: transaction, days_ago: 2, subject: c, ids: {card: card-3}}
      - {kind: transaction, days_ago: 2, subject: d, ids: {card: card-4}}
      - {kind: transaction, days_ago: 2, subject: e, ids: {card: card-5}}
    expect: {option: step_up}
  - name: or an earlier fraud on the card
    inputs: *online
    events: [{kind: was_fraud, days_ago: 40}]
    expect: {option: step_up}
  - name: or a device shared with a customer who had a fraud
    inputs: *online
    events:
      - {kind: transaction, days_ago: 50, subject: b, ids: {card: card-2}}
      - {kind: was_fraud, days_ago: 40, subject: b, ids: {card: card-2}}
    expect: {option: step_up}
  - name: or a merchant where one transaction in ten was a fraud
    inputs: *online
    events:
      - {kind: transaction, days_ago: 20, times: 20, subject: b, ids: {card: card-2, device: phone-2}}
      - {kind: was_fraud, days_ago: 20, times: 2, subject: b, ids: {card: card-2, device: phone-2}}
    expect: {option: step_up}

  - name: a card on the allow list is not questioned
    inputs: *odd
    events: [{kind: allowed_cards_added, days_ago: 1}]
    expect: {option: approve}
  - name: unless the amount is large
    inputs: {<<: *odd, amount: 2500}
    events: [{kind: allowed_cards_added, days_ago: 1}]
    expect: {option: review}
  - name: a card on the block list is blocked, even if it is on the allow list too
    inputs: *everyday
    events: [{kind: blocked_cards_added, days_ago: 3}, {kind: allowed_cards_added, days_ago: 1}]
    expect: {option: block, reasons: [blocked-card]}
