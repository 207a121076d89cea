package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imagevault/imagevault/test/lab"
)

// openTerminal returns both ends of a pseudo-terminal.
func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = screen.Close() })
	fd := int(screen.Fd())
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 100}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return screen, terminal
}

func TestTerminalShowsBarsAndLosesNoLine(t *testing.T) {
	isolate(t)
	t.Setenv("TERM", "xterm")
	image, err := random.Image(1<<20, 1)
	require.NoError(t, err)
	manifest, err := image.Manifest()
	require.NoError(t, err)
	layer, origin := manifest.Layers[0].Digest.Hex, lab.StartRegistry(t).Host
	digest := lab.Push(t, origin+"/shop:v1", image)

	// The layer's body comes only once its bar is on the screen.
	body, release := io.Pipe()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin})
	proxy.FlushInterval = -1
	proxy.ModifyResponse = func(r *http.Response) error {
		if strings.HasSuffix(r.Request.URL.Path, layer) {
			r.Body = io.NopCloser(io.MultiReader(body, r.Body))
		}
		return nil
	}
	front := httptest.NewServer(proxy)
	defer front.Close()
	defer release.Close()
	screen, terminal := openTerminal(t)
	root, host := newRootCommand(), front.Listener.Addr().String()
	root.SetArgs([]string{"export", host + "/shop:v1", host + "/absent:v1"})
	root.SetOut(terminal)
	root.SetErr(terminal)
	go func() {
		defer terminal.Close()
		assert.EqualError(t, root.ExecuteContext(t.Context()), "1 of 2 images failed")
	}()

	var shown strings.Builder
	for {
		if _, err := io.CopyN(&shown, screen, 1); err != nil {
			break
		}
		if strings.Contains(shown.String(), layer[:12]+" ") {
			_ = release.Close()
		}
	}
	assert.Contains(t, shown.String(), " / 2 images")
	assert.Contains(t, shown.String(), host+"/shop:v1 "+digest)
	assert.Contains(t, shown.String(), "failed "+host+"/absent:v1")
	assert.Regexp(t, `1 image, 1\.0 MiB copied\r\n$`, shown.String())
}
