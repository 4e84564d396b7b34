policy: eu-uk-boundaries
include: [eu-uk]
decisions:
  step: {options: {approve: {action: approve}, block: {action: block}, review: {action: review}, write: {action: contact, channel: letter}}}
tests_as_of: 2027-03-01T23:59:59Z
tests:
  - {name: automation is permitted, expect: {forbidden: []},
     inputs: &plain {automation_permitted: true, human_review_requested: false, human_reviewed: false, breathing_space: none}}
  - {name: it is not, inputs: {<<: *plain, automation_permitted: false}, expect: {option: review, forbidden: [approve, block]}}
  - {name: a person is asked for, inputs: {<<: *plain, human_review_requested: true}, expect: {forbidden: [approve, block]}}
  - {name: and has looked, inputs: {<<: *plain, automation_permitted: false, human_review_requested: true, human_reviewed: true},
     expect: {forbidden: []}}
  - {name: day sixty, inputs: &space {<<: *plain, breathing_space: standard, breathing_space_start: 2027-01-01},
     expect: {forbidden: [write], opens_at: {write: "2027-03-02T00:00:00Z"}}}
  - {name: day sixty-one, inputs: *space, as_of: "2027-03-02T00:00:00Z", expect: {forbidden: []}}
  - {name: no start is known, inputs: {<<: *plain, breathing_space: standard}, expect: {forbidden: [write]}}
  - {name: in treatment, inputs: &crisis {<<: *plain, breathing_space: mental_health}, expect: {forbidden: [write]}}
  - {name: thirty days after it, inputs: {<<: *crisis, crisis_treatment_end: 2027-01-30}, expect: {forbidden: [write]}}
  - {name: thirty-one, inputs: {<<: *crisis, crisis_treatment_end: 2027-01-29}, expect: {forbidden: []}}
