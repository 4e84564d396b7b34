# For the study in lending_club.py, which adds the application's fields as inputs. The price is given.
policy: lending-club
parameters: {funding_rate: 0.06}
models:
  pd: {file: pd.json}
  lgd: {file: lgd.json}
  ead_share: {file: ead_share.json}
  interest_share: {file: interest_share.json}   # of the scheduled interest that a good loan pays; many repay early
values:
  scheduled_margin: loan_amnt * (annuity(funding_rate / 12, term) / annuity(int_rate / 12, term) - 1)
  until_default: (1 + funding_rate / 12) ** -(term * (1 - ead_share))
  until_recovery: until_default / (1 + funding_rate / 12) ** 12
chance:
  bad: {probability: pd}
decisions:
  loan: {options: [approve, block]}
utilities:
  margin: scheduled_margin * (1 - ead_share ** 2 if bad else interest_share) if loan == "approve" else 0
  loss: -loan_amnt * ead_share * (until_default - (1 - lgd) * until_recovery) if bad and loan == "approve" else 0
