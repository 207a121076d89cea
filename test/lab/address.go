package lab

import (
	"fmt"
	"net"
)

// ReservePort returns a port of loopback that refuses connections until a server listens on it. The kernel
// gives it to no other socket before the test ends.
func ReservePort(t T) int32 {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	// An open connection keeps the port in use, and does not stop a server that sets SO_REUSEADDR.
	dialed, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = dialed.Close() })
	accepted, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = accepted.Close() })
	return int32(listener.Addr().(*net.TCPAddr).Port)
}

// ReserveAddress is [ReservePort] for a caller that needs the host and the port.
func ReserveAddress(t T) string {
	t.Helper()
	return fmt.Sprint("127.0.0.1:", ReservePort(t))
}
