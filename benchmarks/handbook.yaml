policy: handbook
description: >
  Let a transaction of the fraud handbook's simulated data through, or review it. A review stops a fraud and has a
  fixed cost, and a fraud that goes through costs its amount.

inputs:
  amount: {type: number, min: 0}
  terminal: {type: id}

events:
  transaction: {amount: amount}
outcomes:
  fraud: {type: boolean, tests: p_fraud, after_days: 7, if_unreported: false}

history:
  week_mean: {mean: transaction, days: 7}
  week_max: {max: transaction, days: 7}
  month_mean: {mean: transaction, days: 30}
  earlier_mean: {mean: transaction, days: 30, ends_days_ago: 7}

  # The terminal's transactions that are old enough for their frauds to be known.
  terminal_sales_7: {count: transaction, per: terminal, days: 7, ends_days_ago: 7}
  terminal_sales_30: {count: transaction, per: terminal, days: 30, ends_days_ago: 7}
  terminal_rate_1: {mean: fraud, of: transaction, per: terminal, days: 1, ends_days_ago: 7}
  terminal_rate_3: {mean: fraud, of: transaction, per: terminal, days: 3, ends_days_ago: 7}
  terminal_rate_7: {mean: fraud, of: transaction, per: terminal, days: 7, ends_days_ago: 7}
  terminal_rate_14: {mean: fraud, of: transaction, per: terminal, days: 14, ends_days_ago: 7}
  terminal_rate_30: {mean: fraud, of: transaction, per: terminal, days: 30, ends_days_ago: 7}

  # The terminal's frauds, by when they became known. A fraud of an ordinary amount points to the terminal rather than
  # to a stolen card, and old frauds suggest that the terminal's trouble is nearly over.
  terminal_frauds: {count: fraud, per: terminal, days: 7}
  terminal_small_frauds: {count: fraud, per: terminal, days: 7, where: amount < 150}
  days_since_terminal_fraud: {days_since: fraud, per: terminal}
  terminal_old_frauds: {count: fraud, per: terminal, days: 14, ends_days_ago: 18}
  terminal_older_frauds: {count: fraud, per: terminal, days: 14, ends_days_ago: 21}

values:
  amount_to_month: amount / month_mean
  amount_to_earlier: amount / earlier_mean
  max_to_month: week_max / month_mean
  week_to_earlier: week_mean / earlier_mean
  terminal_latest_rate: coalesce(terminal_rate_1, terminal_rate_3, terminal_rate_7, terminal_rate_14, 0)

parameters:
  review_cost: 10

models:
  p_fraud: {file: fraud.json}

chance:
  fraudulent: {probability: p_fraud}

decisions:
  screen: {options: [approve, review]}

utilities:
  fraud_loss: -amount if fraudulent and screen == "approve" else 0
  handling: -review_cost if screen == "review" else 0
