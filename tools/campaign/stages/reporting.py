"""The `report` stage."""

from opd.tools.campaign import record
from opd.tools.campaign.stages.stage import Campaign, Stage


def report(campaign: Campaign) -> None:
    from opd.tools.analysis.case_study import analyse, save
    from opd.tools.analysis.entries import Member
    from opd.tools.report.comparison import write_report
    from opd.tools.report.dashboard import write_dashboard
    from opd.tools.report.summary import print_summary

    study = save(analyse(campaign.run, keep_verdicts=True), campaign.run)
    write_dashboard(study, campaign.run.dashboard)
    write_report([Member(campaign.run, study)], campaign.run.path)
    record.keep(campaign.run, has_finished=True)
    print_summary(study, campaign.run)


STAGE = Stage("report", report)
