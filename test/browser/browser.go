// Package browser shows a page to a real, headless Chromium that can reach nothing but that page's server.
package browser

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

// Tab has one page open.
type Tab struct {
	// URL is that of the page's server.
	URL string

	t   *testing.T
	ctx context.Context

	mutex             sync.Mutex
	attempted, served []string
}

// Open starts a browser that lasts as long as the test, and loads the page.
func Open(t *testing.T, page string) *Tab {
	t.Helper()
	tab := &Tab{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tab.note(&tab.served, r.URL.Path)
		w.Header().Set("Content-Type", "text/html")
		_, _ = w.Write([]byte(page)) // a page that is cut short fails its test
	}))
	t.Cleanup(server.Close)
	tab.URL = server.URL

	ctx, stopWaiting := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(stopWaiting)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(lab.Tool(t, "chromium")), chromedp.DisableGPU,
		// The default options turn off most of Chromium's own traffic. What is left finds no host.
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	tab.ctx = ctx
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		if request, ok := event.(*network.EventRequestWillBeSent); ok {
			tab.note(&tab.attempted, request.Request.URL)
		}
	}))
	tab.Do(chromedp.EmulateViewport(1200, 900), chromedp.Navigate(server.URL))
	return tab
}

func (tab *Tab) note(list *[]string, entry string) {
	tab.mutex.Lock()
	defer tab.mutex.Unlock()
	*list = append(*list, entry)
}

// Requests returns the URLs that the page has tried to load, itself included, and the paths that its server was asked for.
func (tab *Tab) Requests() (attempted, served []string) {
	tab.mutex.Lock()
	defer tab.mutex.Unlock()
	return slices.Clone(tab.attempted), slices.Clone(tab.served)
}

// Do runs steps that must succeed.
func (tab *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.ctx, steps...))
}

// Get runs an action that must succeed, and returns its result.
func Get[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	result, err := chromedp.Run(tab.ctx, action)
	require.NoError(tab.t, err)
	return result
}
