"""The statistical checks of a backtest, and its verdict."""
