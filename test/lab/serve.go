package lab

import (
	"fmt"
	"os/exec"
)

// Serve starts `serve` of a built imagevault on loopback, with the keys of the tests' MinIO.
func Serve(t T, program string, flags ...string) *Registry {
	t.Helper()
	return ServeAt(t, "127.0.0.1", program, flags...)
}

// ServeAt is Serve on another of this machine's names or addresses.
func ServeAt(t T, name, program string, flags ...string) *Registry {
	t.Helper()
	host := fmt.Sprint(name, ":", ReservePort(t))
	cmd := exec.Command(program, append([]string{"serve", "--listen", host}, flags...)...)
	cmd.Env = []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey}
	return &Registry{Host: host, Stop: serve(t, cmd, "http://"+host+"/healthz")}
}
