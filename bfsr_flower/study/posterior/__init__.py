"""The stage that gives each supported formula a posterior and an evidence."""
