"""Agents behind chat front ends: what their protocols share, the AI SDK's stream, and AG-UI."""
