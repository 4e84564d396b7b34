policy: us-card-boundaries
include: [us-card]
inputs: {fee: {type: number, default: 0}}
parameters: {card_debt_ratio_limit: 0.4, fraud_alert: false, identity_verified: false}
decisions:
  offer: {options: {open: {action: approve, apr: 0.28, yearly_fee_share: fee, minimum_payment: 100}, refuse: {action: block}}}
tests_as_of: 2027-01-04T12:00:00Z
tests:
  - {name: just able to pay, inputs: &able {age: 21, income: 30000, monthly_debt: 900, military_covered: false}, expect: {forbidden: []}}
  - {name: just not, inputs: {<<: *able, monthly_debt: 901}, expect: {forbidden: [open]}}
  - {name: at twenty only own income counts, inputs: &young {<<: *able, age: 20, own_income: 29999, able_cosigner: false},
     expect: {forbidden: [open], reasons: [under-21]}}
  - {name: enough of it, inputs: {<<: *young, own_income: 30000}, expect: {forbidden: []}}
  - {name: none stated, inputs: {<<: *able, age: 20}, expect: {forbidden: [open]}}
  - {name: a cosigner, inputs: {<<: *young, income: 0, own_income: 0, able_cosigner: true}, expect: {forbidden: []}}
  - {name: exactly 36%, inputs: {<<: *able, military_covered: true, fee: 0.08}, expect: {forbidden: []}}
  - {name: just over, inputs: {<<: *able, military_covered: true, fee: 0.081}, expect: {forbidden: [open]}}
