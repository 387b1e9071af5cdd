# Copy this to config/site.yaml, or anywhere else and pass --site FILE. docs/configuration.md explains each key.
time_limit: 04:00:00
startup_timeout: 01:00:00  # a cold model load from NFS can take most of an hour
scrape_interval_s: 5
gpus:
  H100: {usd_per_hour: 6.16}
