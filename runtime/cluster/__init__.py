"""Runs on many hosts: joining one, agreeing on a bundle, and failing together."""
