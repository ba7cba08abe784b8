# Copy to .github/workflows/, and replace OWNER with the account that hosts bisector.
name: Nightly bisection

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  issues: write

concurrency: bisector-watch

jobs:
  watch:
    runs-on: self-hosted
    timeout-minutes: 330
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - uses: actions/cache/restore@v4
        with:
          path: .bisector-state
          key: bisector-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bisector-

      - id: watch
        uses: OWNER/bisector@main
        with:
          max-time: 5h

      # Save the state even after a failure or a cancellation: the next scheduled run needs it.
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: .bisector-state
          key: bisector-${{ github.run_id }}-${{ github.run_attempt }}

      - if: always() && steps.watch.outputs.reports
        uses: actions/upload-artifact@v4
        with:
          name: bisector-reports
          path: ${{ steps.watch.outputs.reports }}

      - name: Open or update the issue
        if: always() && steps.watch.outputs.status == '1' && steps.watch.outputs.fingerprint
        env:
          GH_TOKEN: ${{ github.token }}
          FINGERPRINT: ${{ steps.watch.outputs.fingerprint }}
          REPORTS: ${{ steps.watch.outputs.reports }}
        run: |
          issue=$(gh issue list --search "$FINGERPRINT in:body" --json number --jq '.[0].number // empty')
          if [ -n "$issue" ]; then
            gh issue edit "$issue" --body-file "$REPORTS/report.md"
          else
            gh issue create --title "Tests newly broken on $(date +%F)" --body-file "$REPORTS/report.md"
          fi
