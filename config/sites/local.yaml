# The site of a run on this machine, when no other is given.
scrape_interval_s: 1
update_timeout: null  # a large model on a CPU may take any time
