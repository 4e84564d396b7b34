pack: eu-uk
description: Human review of automated decisions, and breathing space in England and Wales. Not legal advice.

inputs:
  automation_permitted:
    type: boolean
    description: A contract, a law or explicit consent allows a solely automated decision about this person
  human_review_requested: {type: boolean}
  human_reviewed: {type: boolean, description: A person with the authority to decide otherwise has looked at it}
  breathing_space: {type: category, values: [none, standard, mental_health]}
  breathing_space_start: {type: date, optional: true, description: Of a standard one}
  crisis_treatment_end: {type: date, optional: true, description: Left out while the treatment goes on}

rules:
  # These two are marked as open to override because a person's own decision is just what they ask for.
  no-solely-automated-decision:
    when: not (automation_permitted or human_reviewed)
    forbid: [approve, block]
    reason: This decision must be made by a person
    source: GDPR Art. 22(1)-(2); UK GDPR Arts. 22A-22D
    from: 2018-05-25
    legal: false
  right-to-human-review:
    when: human_review_requested and not human_reviewed
    forbid: [approve, block]
    reason: The customer asked for a person to review the decision
    source: GDPR Art. 22(3); Directive 2023/2225 Art. 18(8); UK GDPR Art. 22C
    from: 2018-05-25
    legal: false
  breathing-space:
    when: breathing_space == "standard" and days_since(breathing_space_start) < 60
    forbid: [contact]
    reason: The debt is in a breathing space
    source: Debt Respite Scheme (Breathing Space) Regulations 2020
    from: 2021-05-04
  crisis-breathing-space:   # the last day of treatment, and thirty more
    when: breathing_space == "mental_health" and (missing(crisis_treatment_end) or days_since(crisis_treatment_end) < 31)
    forbid: [contact]
    reason: The debt is in a mental health crisis breathing space
    source: Debt Respite Scheme (Breathing Space) Regulations 2020
    from: 2021-05-04
