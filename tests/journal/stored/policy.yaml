# The policy of the stored journals beside it. `fill.py` made them.
policy: stored
inputs:
  gain: {type: number, typical: 1, reason: Too little to gain}
  note: {type: category, optional: true}
history: {calls: {count: call, days: 36500}}
chance:
  good: {probability: 0.5}
decisions:
  step:
    options:
      call: {action: contact, channel: call, script: note}
      review: {action: review}
      block: {action: block}
    expires_after_days: 36500
  after:
    when: step == "review"
    observes: [good]
    options: [approve, block]
utilities:
  u: gain if step == "call" else (4 * gain if good else -3 * gain) - 2 if after == "approve" else -2 if step == "review" else 0
rules:
  once: {when: calls >= 1, forbid: [call], reason: Called already}
outcomes:
  paid: {type: number, reward: true}
