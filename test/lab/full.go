package lab

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
)

// SmallDisk returns a directory on a file system of the given size. That is mounted in a user namespace of its
// own, so it needs no root.
func SmallDisk(t T, bytes int) string {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-ec", `mount -t tmpfs -o "size=$1" small "$2"; echo mounted; read -r _`, "sh", fmt.Sprint(bytes), dir)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if !bufio.NewScanner(stdout).Scan() {
		err := cmd.Wait()
		must(t, fmt.Errorf("cannot mount a tmpfs (%w): %s", err, complaint.String()))
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})
	return fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, dir)
}

// SetQuota limits the bytes in a bucket. MinIO counts them only now and then, but a quota of 1 makes it refuse
// every object that is not empty at once.
func (m *MinIO) SetQuota(t T, bucket string, bytes int) {
	t.Helper()
	cmd := exec.Command(Tool(t, "mc"), "--config-dir", t.TempDir(), "quota", "set", "lab/"+bucket, "--size", fmt.Sprint(bytes))
	cmd.Env = []string{"HOME=" + t.TempDir(), "MC_HOST_lab=" + strings.Replace(m.Endpoint, "://", "://"+AccessKey+":"+SecretKey+"@", 1)}
	if output, err := cmd.CombinedOutput(); err != nil {
		must(t, fmt.Errorf("mc: %w: %s", err, output))
	}
}
