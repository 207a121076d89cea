package httpx

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/internal/fault"
)

// These tests call the checks alone, and open no socket.

func TestDialerRefusesLinkLocalAndMetadataAddresses(t *testing.T) {
	check := newDialer().Control
	for _, address := range []string{
		"169.254.169.254:80", "169.254.170.23:443", "[::ffff:169.254.169.254]:80", "[fe80::1%eth0]:443", "[fd00:ec2::254]:80", "100.100.100.200:80",
	} {
		assert.Equal(t, ForbiddenAddress, fault.ReasonOf(check("tcp", address, nil)), address)
	}
	for _, address := range []string{"10.0.0.1:443", "127.0.0.1:5000", "[2001:db8::1]:443"} {
		assert.NoError(t, check("tcp", address, nil), address)
	}
}

var errPassedOn = errors.New("passed on")

type deadEnd struct{}

func (deadEnd) RoundTrip(*http.Request) (*http.Response, error) { return nil, errPassedOn }

func TestProxyIsNotAskedForSuchAnAddressEither(t *testing.T) {
	send := func(url string) error {
		_, err := (&stallTransport{next: deadEnd{}}).RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)) //nolint:bodyclose // there is no response
		return err
	}
	assert.Equal(t, ForbiddenAddress, fault.ReasonOf(send("https://169.254.169.254/v2/")))
	assert.ErrorIs(t, send("https://registry.test/v2/"), errPassedOn)
}

func TestTheBodyOfARefusedRequestIsClosed(t *testing.T) {
	body, sender := io.Pipe()
	_, err := (&stallTransport{next: deadEnd{}}).RoundTrip(httptest.NewRequest(http.MethodPut, "https://169.254.169.254/", body)) //nolint:bodyclose // there is no response
	assert.Equal(t, ForbiddenAddress, fault.ReasonOf(err))
	_ = sender.Close()
	_, err = body.Read(nil)
	assert.ErrorIs(t, err, io.ErrClosedPipe, "whoever writes the body would wait for ever")
}
