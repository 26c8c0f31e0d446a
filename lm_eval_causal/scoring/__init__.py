"""The scoring pipeline that every entry point uses: from a job, through requests to a back end, to records."""
