name: bisector watch
description: Run the tests at the tip, and trace what changed to its commit or driver.

inputs:
  state:
    description: The state folder, which one scheduled run leaves for the next. Keep it in a cache.
    default: .bisector-state
  recipe:
    description: The path of the recipe.
    default: bisector.yaml
  tests:
    description: Test IDs, one on each line. The default is the recipe's tests, or the whole suite.
    default: ""
  max-time:
    description: Stop after this long, such as 5h. The next scheduled run finishes the work.
    default: ""
  args:
    description: Further arguments for `bisector watch`, one on each line.
    default: ""

outputs:
  status:
    description: >-
      The exit status. It is 0 if the tip was tested and nothing is newly broken, 3 if the machine
      is at fault, and 130 if the job was cancelled.
    value: ${{ steps.watch.outputs.status }}
  fingerprint:
    description: A hash that is the same for the same findings. It is empty until there is a verdict.
    value: ${{ steps.watch.outputs.fingerprint }}
  reports:
    description: >-
      A folder with report.md, report.html and report.json. Its subfolder logs/ has the logs of
      both sides of each change.
    value: ${{ steps.watch.outputs.reports }}

runs:
  using: composite
  steps:
    - name: Install bisector
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/bisector"
        "$RUNNER_TEMP/bisector/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Watch
      id: watch
      shell: bash
      env:
        STATE: ${{ inputs.state }}
        RECIPE: ${{ inputs.recipe }}
        TESTS: ${{ inputs.tests }}
        MAX_TIME: ${{ inputs.max-time }}
        ARGS: ${{ inputs.args }}
      run: |
        bin=$RUNNER_TEMP/bisector/bin
        reports=$(mktemp -d "$RUNNER_TEMP/bisector-reports.XXXXXX")
        mapfile -t tests < <(grep . <<< "$TESTS")
        mapfile -t args < <(grep . <<< "$ARGS")
        if [ -n "$MAX_TIME" ]; then args+=("--max-time=$MAX_TIME"); fi

        field() { "$bin/python" -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }
        output() { echo "$1=$2" >> "$GITHUB_OUTPUT"; }

        # bisector runs in the background, so that a cancelled job's signal can be passed on.
        touch "$reports.started"
        "$bin/bisector" watch "--state=$STATE" "--recipe=$RECIPE" --json "${args[@]}" -- "${tests[@]}" \
          > "$reports/report.json" &
        tick=$!
        cancelled=
        trap 'cancelled=yes; kill "$tick" 2> /dev/null || true' INT TERM
        status=0
        wait "$tick" || status=$?
        # GitHub kills a cancelled step within seconds, so the reports do not wait for the clean-up.
        trap '' INT TERM
        if [ -n "$cancelled" ]; then status=130; fi
        if [ -n "$cancelled" ] && [ ! -s "$reports/report.json" ]; then
          # The journal in the state folder starts with the ID of this scheduled run.
          for journal in "$STATE"/pending*.jsonl; do
            if [ "$journal" -nt "$reports.started" ] && id=$(head -n 1 "$journal" | field id); then
              "$bin/bisector" report "$id" --json > "$reports/so-far.json" &&
                mv "$reports/so-far.json" "$reports/report.json"
            fi
          done
        fi
        # If the cache was evicted, tonight's regression would pass unnoticed as a known failure.
        if [ "$status" = 0 ] && grep -q '^  "failing_baseline": true' "$reports/report.json"; then
          echo "::error::Tests fail, and there is no state of an earlier night to compare them with."
          status=1
        fi
        output status "$status"

        if [ -s "$reports/report.json" ]; then
          output reports "$reports"
          id=$(field id < "$reports/report.json")
          "$bin/bisector" report "$id" --format markdown > "$reports/report.md"
          "$bin/bisector" report "$id" --format html > "$reports/report.html"
          "$bin/bisector" report "$id"
          "$bin/python" - "$reports" <<'END'
        import json, pathlib, shutil, sys
        reports = pathlib.Path(sys.argv[1])
        for row in json.loads((reports / "report.json").read_text())["results"]:
            sides = [folder for side in row["side_logs"].values() for folder in side]
            for folder in map(pathlib.Path, [*sides, row["logs"]]):
                copy = reports / "logs" / folder.name
                if folder.is_dir() and folder.name != "logs" and not copy.exists():
                    shutil.copytree(folder, copy, symlinks=True)
        END
          if grep -Eq '^ +"verdict": "(found|range|no_change|untestable)"' "$reports/report.json"; then
            output fingerprint "bisector-$(field fingerprint < "$reports/report.json")"
          fi
        fi
        wait
        exit "$status"
