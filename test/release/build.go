package release

import (
	"bytes"
	"fmt"
	"os/exec"
)

// Go returns a go command that runs in dir with the Makefile's settings, so that both share Go's build cache.
func Go(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false")
	return cmd
}

// Build writes the tree's program.
func (t Tree) Build(version string) error {
	_, err := run(Go(t.Source, "build", "-ldflags", "-s -w -X main.version="+version, "-o", t.Program, "./cmd/imagevault"))
	return err
}

func run(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}
