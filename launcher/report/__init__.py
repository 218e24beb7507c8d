"""`mslaunch report`: figures gathered from a record, a verdict on them, and a page that shows both."""
