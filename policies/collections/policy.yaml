policy: collections
description: >
  What to do this week about a credit line that is past due.
  The starter models were fitted to a simulated book, and the costs are examples.
currency: USD
include: [us-collections]  # adds time_zones, state, bankrupt, has_attorney and dispute_open, and the legal rules

inputs:
  balance: {type: number, min: 0, changeable: down, typical: 2500, reason_if_high: The balance owed is too high}
  limit: {type: number, min: 0, typical: 5000, reason_if_high: The credit limit is too high for the account's risk}
  days_past_due: {type: integer, min: 1, reason_if_high: The account is too far past due}
  times_late: {type: integer, min: 0, description: In 24 months, reason_if_high: Payments were often late before}
  promises_broken: {type: integer, min: 0, reason_if_high: Earlier promises to pay were not kept}
  deposits_change: {type: number, description: "This quarter against the last: -0.3 is a fall of 30%",
                    reason_if_low: Deposits have fallen}
  months_on_book: {type: integer, min: 0, reason_if_low: The account has been open only a short time}
  yearly_margin: {type: number, typical: 250, reason_if_low: The account is little used}

events:
  conversation: {decision: next_step}   # the specialist has findings only after talking to the customer

parameters:
  message_cost: 0.2
  call_cost: 7
  plan_cost: 12
  plan_concession: 0.04      # of the balance, in waived interest and fees
  specialist_cost: 25
  years_of_margin: 3
  leaves_if_suspended: 0.45
  plan_in_hardship: 0.35     # how much more often a plan cures in hardship than outside it

models:
  cure: {file: models/cure.json}
  leave: {file: models/leave.json}
  hardship_risk: {file: models/hardship.json}
  lgd: {file: models/lgd.json}
  ccf: {file: models/ccf.json}

values:
  # What the customer meets in the end. Both uplift models are scored for it.
  approach: next_step.approach if treatment == "specialist" else treatment.approach
  suspended: treatment == "suspend" or next_step == "suspend"
  exposure: balance if suspended or approach == "plan" else ead(balance, limit, ccf)

chance:
  hardship: {probability: hardship_risk}
  found_hardship:
    probability: (0.9 if hardship else 0.05) if treatment == "specialist" else 0
    reason: What we learned of your circumstances when we spoke
  cures:
    probability: clip(cure + plan_in_hardship * (hardship - hardship_risk), 0, 1) if approach == "plan" else cure
  leaves:
    description: Cures, and then takes their business elsewhere
    probability: max(leave, leaves_if_suspended) if suspended else leave

decisions:
  treatment:
    options:
      wait: {action: no_action, approach: "'wait'", cost: 0}
      message: {action: contact, channel: text, approach: "'message'", cost: message_cost}
      call: {action: contact, channel: call, approach: "'call'", cost: call_cost}
      # A plan freezes the line, which makes it adverse.
      plan: &plan {action: contact, channel: letter, adverse: true, approach: "'plan'", cost: plan_cost, months: 12}
      # The specialist phones the customer, so every rule on calls applies.
      specialist: {action: review, channel: call, cost: specialist_cost}
      suspend: {action: block, approach: "'wait'", cost: 0}
    fallback: wait
    expires_after_days: 7
  next_step:
    when: treatment == "specialist"
    observes: [found_hardship]
    options:   # the conversation has done what a call does, and no other call may follow it for a week
      wait: {action: no_action, approach: "'call'", cost: 0}
      plan: *plan
      suspend: {action: block, approach: "'call'", cost: 0}
    fallback: wait

utilities:
  expected_loss: 0 if cures else -exposure * lgd
  future_margin: yearly_margin * years_of_margin if cures and not leaves else 0
  concession: -plan_concession * balance if approach == "plan" else 0
  handling: -treatment.cost - coalesce(next_step.cost, 0)

rules:
  too-early-to-suspend:
    when: days_past_due < 30
    forbid: [suspend]
    reason: A line is not suspended in its first month past due
    legal: false

outcomes:
  cured: {type: boolean, tests: cure, after_days: 90}
  loss_share: {type: number, tests: lgd}

tests_as_of: 2027-01-04T17:00:00Z
tests:
  - name: a first slip gets a message
    inputs: &slip
      {balance: 600, limit: 2000, days_past_due: 8, times_late: 0, promises_broken: 0, deposits_change: 0.1,
       months_on_book: 60, yearly_margin: 400, time_zones: [America/Chicago], state: TX, bankrupt: false,
       has_attorney: false, dispute_open: false}
    expect: {option: message}
  - name: a large balance a month behind gets a call
    inputs: &behind {<<: *slip, balance: 4500, limit: 4600, days_past_due: 40, times_late: 2, yearly_margin: 150}
    expect: {option: call, valid_until: "2027-01-04T21:00:00-06:00"}
  - name: after seven calls, there is no eighth
    inputs: *behind
    events: [{kind: call, days_ago: 1, times: 7}]
    expect: {forbidden: [call, specialist]}
  - name: where hardship is possible, a specialist finds out
    inputs: {<<: *behind, deposits_change: -0.2}
    expect: {option: specialist}
  - name: and offers a plan if it is so
    inputs: {<<: *behind, deposits_change: -0.2}
    observed: {treatment: specialist, found_hardship: true}
    expect: {option: plan}
  - name: an open line that is unlikely to cure is suspended
    inputs: {<<: *behind, balance: 1000, limit: 12000, days_past_due: 140, promises_broken: 2, deposits_change: 0.3}
    expect: {option: suspend, adverse: true}
  - name: a request to cease contact does not get a line suspended
    inputs: {<<: *behind, balance: 1000, limit: 12000, days_past_due: 100, promises_broken: 2, deposits_change: -0.3}
    events: [{kind: cease, days_ago: 20}]
    expect: {option: wait}
  - name: a bankruptcy stops all contact
    inputs: {<<: *slip, bankrupt: true}
    expect: {option: wait, forbidden: [message, call, plan, specialist, suspend]}
