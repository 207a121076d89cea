package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/test/browser"
)

// markupName would add an element, run a script or load a file if any context of the page failed to escape it.
const markupName = `"'></script></title></option><img src=/loaded onerror="window.ran=1"><script>window.ran=1</script>{{.}}&amp;`

func largeReport() Report {
	r := sound()
	r.Complete = false
	r.Cluster = markupName
	r.Stores[0].Name = markupName
	r.UnreadyStores = []coverage.UnreadyStore{{Message: markupName}}
	odd := imageOf(markupName+"\u202e\x00", markupName, markupName, coverage.Missing)
	odd.Registry = markupName
	odd.Gaps = []coverage.Gap{{Cause: markupName}}
	odd.Copies = []coverage.Copy{{Stored: true, Store: markupName, Digest: markupName, LastCopy: markupName, Size: 1}}
	r.Images = []coverage.Image{odd}
	for i := range 9_999 {
		image := imageOf(fmt.Sprintf("r.test/app-%04d:1", i), fmt.Sprint("team-", i%200), fmt.Sprintf("Deployment/service-%04d", i), coverage.BackedUp)
		image.Copies = []coverage.Copy{{Stored: true, Store: "default", Digest: digest.FromString(image.Name).String(), Size: 1 << 20}}
		r.Images = append(r.Images, image)
	}
	for i := range 20 {
		r.Images[5000].Uses = append(r.Images[5000].Uses, coverage.Use{Namespace: "mesh", Workload: fmt.Sprintf("CronJob/chore-%02d", i), State: coverage.BackedUp})
	}
	return r
}

func TestTenThousandImagesInChromium(t *testing.T) {
	var html strings.Builder
	require.NoError(t, Write(&html, largeReport()))
	started := time.Now()
	tab := browser.Open(t, html.String())
	t.Logf("Chromium started and loaded %s in %s", formatSize(int64(html.Len())), time.Since(started))
	text := func(selector string) string {
		return browser.Get(tab, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector)))
	}
	shown := func() []string {
		return browser.Get(tab, chromedp.Evaluate[[]string](`[...document.querySelectorAll("td b")].filter(b => b.checkVisibility()).map(b => b.textContent)`))
	}
	click := func(selector string) {
		tab.Do(chromedp.Click(chromedp.JSPath(fmt.Sprintf("document.querySelector(%q)", selector))))
	}
	search := func(words string) []string {
		browser.Get(tab, chromedp.Evaluate[bool](`query.focus(), query.select(), true`))
		tab.Do(chromedp.KeyEvent(words))
		return shown()
	}

	// Names stay text, and the problem comes first.
	first := shown()
	require.Len(t, first, firstRows)
	assert.Equal(t, markupName+"\ufffd\ufffd", first[0])
	assert.Equal(t, "Image backup report: "+markupName, browser.Get(tab, chromedp.Title()))
	for _, part := range []string{"header", "#verdict", "#dates", "#registries", "#namespaces", "#stores"} {
		assert.Contains(t, text(part), markupName, part)
	}
	assert.True(t, browser.Get(tab, chromedp.Evaluate[bool](`!window.ran && document.images.length === 0 && document.scripts.length === 1`)))

	// Search goes down to the workload.
	assert.Equal(t, "10,000 of 10,000 images match. The first 100 are shown.", text("#count"))
	started = time.Now()
	assert.Equal(t, []string{"r.test/app-9876:1"}, search("SERVICE-9876"))
	t.Logf("typing 12 characters took %s", time.Since(started))
	assert.Equal(t, []string{"r.test/app-0007:1"}, search(digest.FromString("r.test/app-0007:1").Encoded()[52:]))
	assert.Equal(t, []string{"r.test/app-4999:1"}, search("mesh chore-19"))
	assert.Contains(t, text("tbody tr:not([hidden])"), "CronJob/chore-19", "a folded workload unfolds")
	assert.Empty(t, search("(.*"))
	assert.Len(t, search("app-12"), 100)
	assert.Len(t, search("team-7/"), 50)
	assert.Len(t, search("app-1 team-1"), firstRows)
	click("#all")
	assert.Len(t, shown(), 555)

	// A bar selects its own images only, and not those of team-10.
	click(`a[data-value="team-1"]`)
	assert.Equal(t, "50 of 10,000 images match.", text("#count"))

	tab.Do(chromedp.EmulateViewport(360, 700))
	assert.Equal(t, 360, browser.Get(tab, chromedp.Evaluate[int](`Math.max(document.documentElement.scrollWidth, 360)`)), "a phone need not scroll sideways")

	// The page asks for nothing, and its policy would refuse if it did.
	attempted, _ := tab.Requests()
	assert.Equal(t, []string{tab.URL + "/"}, attempted)
	assert.False(t, browser.Get(tab, chromedp.Evaluate[bool](`fetch("/other").then(() => true, () => false)`, chromedp.EvalAwaitPromise)))
	_, served := tab.Requests()
	assert.Equal(t, []string{"/"}, served)
}
