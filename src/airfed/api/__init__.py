"""The Python API. The commands only call these functions, and `airfed.__all__` lists the public ones."""

# ruff: noqa: F401
from airfed.api.bundles import bundle, verify
from airfed.api.papers import init, reproduce
from airfed.api.radio import measure_link, plot_link, trace
from airfed.api.swarms import design, plot_designs, plot_trade_off
from airfed.api.training import load_all, load_results, load_search, run, search
from airfed.bundles.verification import Verification
from airfed.engine.tracing import Trace
from airfed.papers.reproductions import Reproduction
from airfed.reference.catalogue import catalogue
from airfed.report.designs import Design
from airfed.report.results import Results
from airfed.report.search import Search
from airfed.store.run import Run
