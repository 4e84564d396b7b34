# The reference workload. `workload.py` adds the 28 inputs and fits the four models to simulated accounts.
policy: reference
ranked_reasons: 0
models:
  pd: {file: pd.json}
  lgd: {file: lgd.json}
  fraud: {file: fraud.json}
  churn: {file: churn.json}
values:
  exposure: 2000 * exp(0.5 * x0)
  margin: 900 * exp(0.3 * x1)
  blocked: treatment == "block" or after_review == "block"
chance:
  fraudulent: {probability: fraud}
  bad: {probability: 1 if fraudulent else pd}
  flagged: {probability: (0.85 if bad else 0.05) if treatment == "review" else 0}
  leaves: {probability: 0.9 if blocked else churn + 0.05 * (1 - churn) if treatment == "contact" else churn}
decisions:
  treatment:
    options: [approve, review, contact, block]
    fallback: review
  after_review:
    when: treatment == "review"
    observes: [flagged]
    options: [approve, block]
utilities:
  loss: -exposure * lgd * (0 if blocked else 0.7 if treatment == "contact" else 1) if bad else 0
  future_margin: 0 if bad or leaves else margin
  handling: -120 if treatment == "review" else -15 if treatment == "contact" else 0
rules:
  pd-cutoff: {when: pd > 0.6, forbid: [approve], reason: Risk of default too high}
  fraud-cutoff: {when: fraud > 0.5, forbid: [approve], reason: Risk of fraud too high}
  exposure-cap: {when: exposure > 8000, forbid: [approve], reason: Exposure above the limit}
  loss-cap: {when: pd * lgd * exposure > 1500, forbid: [approve], reason: Expected loss above the limit}
  call-limit: {when: x2 > 1.5, forbid: [contact], reason: Called too often}
  no-contact: {when: c0 == "v7", forbid: [contact], reason: Asked not to be contacted}
  region: {when: 'c1 in ["v5", "v6"] and x3 > 1', forbid: [contact], reason: Closed region}
  small: {when: exposure < 700, forbid: [review], reason: Too small to review}
  thin-file: {when: x4 < -2.5, forbid: [approve], reason: Too little history}
  listed: {when: c2 == "v7" and x5 > 2, require: [block], reason: On a watch list}
