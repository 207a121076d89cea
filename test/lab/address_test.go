package lab_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

func TestReservedAddressIsGivenOutOnce(t *testing.T) {
	reserved := map[string]bool{}
	for range 1000 {
		address := lab.ReserveAddress(t)
		require.False(t, reserved[address], "%s was given out twice", address)
		reserved[address] = true
	}
}

func TestReservedAddressRefusesConnectionsUntilAServerTakesIt(t *testing.T) {
	address := lab.ReserveAddress(t)
	_, err := net.Dial("tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	require.NoError(t, listener.Close())
}
