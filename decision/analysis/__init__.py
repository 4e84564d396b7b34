"""Evaluates logged decisions against their outcomes."""
