//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestElasticRunSparesTheOthersAndRestartsTheDead(t *testing.T) {
	got := finishProcess(t, runScript(t, 2, `
		echo "$LOCAL_RANK $GOCCL_ELASTIC_DIR $GOCCL_TOKEN $GOCCL_SOCKET_IFNAME"
		if [ $RANK = 1 ]; then
			mkdir "$GOCCL_ELASTIC_DIR/first" 2>/dev/null && kill -9 $$
			mkdir "$GOCCL_ELASTIC_DIR/second" 2>/dev/null && exit 7
			touch back
		fi
		until [ -e back ]; do sleep 0.02; done`, "--elastic", "--max-restarts", "2"))
	require.Zero(t, got.status, got.stderr)
	assert.Equal(t, "ccl: rank 1 was ended by signal 9 (killed); restart 1 of 2\nccl: rank 1 exited with status 7; restart 2 of 2\n", got.stderr)
	lines := sortedLines(got.stdout)
	require.Len(t, lines, 4)
	shared := lines[0][1:]
	assert.Equal(t, []string{"0" + shared, "1" + shared, "1" + shared, "1" + shared}, lines)
	words := strings.Fields(shared)
	require.Len(t, words, 3)
	assert.NoDirExists(t, words[0])
	assert.Regexp(t, "^lo", words[2])
}

func TestElasticRunStatus(t *testing.T) {
	for name, c := range map[string]struct {
		script         string
		status, starts int
	}{
		"all keep failing":     {`exit 3`, 3, 4},
		"one is never mended":  {`[ $RANK = 1 ] && { echo >>dead; exit 3; }; until [ "$(cat dead 2>/dev/null | wc -l)" -eq 3 ]; do sleep 0.02; done; sleep 1`, 0, 4},
		"one fails at the end": {`[ $RANK = 0 ] && { touch over; exit 0; }; until [ -e over ]; do sleep 0.02; done; sleep 1; exit 5`, 5, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := finishProcess(t, runScript(t, 2, "echo start; "+c.script, "--elastic", "--max-restarts", "2"))
			assert.Equal(t, c.status, got.status, got.stderr)
			assert.Equal(t, c.starts, strings.Count(got.stdout, "start"))
		})
	}
}

func TestElasticRunKeepsAStoreAndASecretThatItIsGiven(t *testing.T) {
	dir := t.TempDir()
	for env, want := range map[string]string{"GOCCL_TOKEN=given": dir + ",given,\n", "OTHER=": dir + ",,\n"} {
		cmd := runScript(t, 1, `echo "$GOCCL_ELASTIC_DIR,$GOCCL_TOKEN,$GOCCL_SOCKET_IFNAME"`, "--elastic")
		cmd.Env = append(cmd.Env, "GOCCL_ELASTIC_DIR="+dir, env)
		assert.Equal(t, processResult{stdout: want}, finishProcess(t, cmd))
		assert.DirExists(t, dir)
	}
}

func TestElasticRunRestartsNothingOnceAskedToEnd(t *testing.T) {
	job := startJob(t, runScript(t, 2, `echo up; exec sleep 600`, "--elastic"))
	job.read(t, 2)
	require.NoError(t, job.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, 128+int(syscall.SIGTERM), job.end(t))
}

func TestElasticRunEndsWhatADeadRankLeftBehind(t *testing.T) {
	got := finishProcess(t, runScript(t, 1, `
		if mkfifo held 2>/dev/null; then
			sleep 600 1<>held &
			exec 3<held
			exit 1
		fi
		exec 4<>held 3<held 4>&-
		cat <&3`, "--elastic"))
	assert.Zero(t, got.status, got.stderr)
}

func TestElasticRunWakesAStoppedRankOnceTheJobHasFinished(t *testing.T) {
	got := finishProcess(t, runScript(t, 2, `
		if [ $RANK = 1 ]; then
			sleep 20 && kill -9 $$ &
			echo $$ >pid; kill -STOP $$; exit 0
		fi
		until [ -s pid ]; do sleep 0.02; done
		sleep 2`, "--elastic"))
	assert.Zero(t, got.status, got.stderr)
}

func TestElasticRunNamesTheRanksThatOutlastTheJob(t *testing.T) {
	got := finishProcess(t, runScript(t, 2, `
		[ $RANK = 0 ] && { touch over; exit 0; }
		until [ -e over ]; do sleep 0.02; done; sleep 2`, "--elastic", "--grace", "10ms"))
	assert.Zero(t, got.status)
	assert.Equal(t, "ccl: the job has finished, but ranks [1] are still running\n", got.stderr)
}

func TestMaxRestartsNeedsElastic(t *testing.T) {
	for _, flags := range [][]string{{"--max-restarts", "1"}, {"--elastic", "--max-restarts", "-1"}} {
		got := finishProcess(t, runScript(t, 1, "true", flags...))
		assert.Equal(t, 2, got.status)
		assert.Contains(t, got.stderr, "--max-restarts needs --elastic")
	}
}
