# This job needs a runner that has bisector installed, and a pipeline schedule to start it.
bisector:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: bisector
  timeout: 6h
  variables:
    GIT_DEPTH: 0
  cache:
    key: bisector
    paths: [.bisector-state]
    when: always
  script:
    - bisector watch --state .bisector-state --max-time 5h
    # If the cache was evicted, tonight's regression would pass unnoticed as a known failure.
    - bisector report --json > report.json
    - |
      if grep '^  "failing_baseline": true' report.json; then exit 1; fi
  after_script:
    - bisector report --format html > report.html
  artifacts:
    paths: [report.html]
    when: always
