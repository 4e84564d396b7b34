policy: us-credit-boundaries
include: [us-credit]
inputs: {rate: {type: number}, fee: {type: number, default: 0}}
decisions:
  offer: {options: {lend: {action: approve, apr: rate, months: 36, fee_share: fee}, refuse: {action: block}}}
tests_as_of: 2027-01-04T12:00:00Z
tests:
  - {name: eighteen, inputs: &plain {age: 18, rate: 0.4, military_covered: false, fraud_alert: false, identity_verified: false},
     expect: {forbidden: []}}
  - {name: seventeen, inputs: {<<: *plain, age: 17}, expect: {forbidden: [lend], reasons: [capacity-to-contract]}}
  - {name: an alert, inputs: {<<: *plain, fraud_alert: true}, expect: {forbidden: [lend]}}
  - {name: an alert answered, inputs: {<<: *plain, fraud_alert: true, identity_verified: true}, expect: {forbidden: []}}
  - {name: exactly 36%, inputs: &covered {<<: *plain, military_covered: true, rate: 0.36}, expect: {forbidden: []}}
  - {name: just over, inputs: {<<: *covered, rate: 0.36001}, expect: {forbidden: [lend]}}
  - {name: 34% with a 5% fee is 38.1%, inputs: {<<: *covered, rate: 0.34, fee: 0.05}, expect: {forbidden: [lend]}}
  - {name: with a 2% fee it is 35.6%, inputs: {<<: *covered, rate: 0.34, fee: 0.02}, expect: {forbidden: []}}
