"""The statistical checks of a backtest, and the conclusion drawn from them."""
