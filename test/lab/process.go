package lab

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

const startTimeout = 2 * time.Minute

// serve starts cmd, waits until readyURL answers 200, and returns a function that kills it.
func serve(t T, cmd *exec.Cmd, readyURL string) (stop func()) {
	t.Helper()
	return serveUntil(t, cmd, func() bool { return answers(readyURL) })
}

// serveUntil is like serve, for any sign of being ready.
func serveUntil(t T, cmd *exec.Cmd, ready func() bool) (stop func()) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	must(t, log.Close())

	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // being killed is its normal end
		close(exited)
	}()
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		<-exited
	})
	t.Cleanup(stop)

	if !becomesReady(ready, exited) {
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s did not come up:\n%s", cmd.Path, output)
	}
	return stop
}

func becomesReady(ready func() bool, exited <-chan struct{}) bool {
	deadline := time.After(startTimeout)
	for !ready() {
		select {
		case <-exited:
			return false
		case <-deadline:
			return false
		case <-time.After(25 * time.Millisecond):
		}
	}
	return true
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func answers(url string) bool {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
