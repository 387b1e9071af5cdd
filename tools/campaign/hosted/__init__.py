"""Campaigns on a hosted service."""

from opd.tools.campaign.hosted.campaign import run_hosted
from opd.tools.campaign.hosted.control import cancel_hosted, spent_usd
from opd.tools.campaign.hosted.preview import show_hosted_plan

__all__ = ["cancel_hosted", "run_hosted", "show_hosted_plan", "spent_usd"]
