package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"

	g "maragu.dev/gomponents"
	h "maragu.dev/gomponents/html"

	"github.com/imagevault/imagevault/internal/coverage"
)

var (
	//go:embed page.css
	style string
	//go:embed page.js
	script string
	//go:embed symbols.svg
	symbols string
)

func page(r Report) g.Node {
	total, registries, namespaces := groupsOf(r.Images)
	scope := "all namespaces"
	if r.Namespace != "" {
		scope = "namespace " + r.Namespace
	}
	policy := fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; base-uri 'none'; form-action 'none'", hash(style), hash(script))
	return h.Doctype(h.HTML(h.Lang("en"),
		h.Head(
			h.Meta(h.Charset("utf-8")),
			h.Meta(g.Attr("http-equiv", "Content-Security-Policy"), h.Content(policy)),
			h.Meta(h.Name("viewport"), h.Content("width=device-width, initial-scale=1")),
			h.TitleEl(g.Text("Image backup report: "+r.Cluster)),
			h.StyleEl(g.Raw(style)),
		),
		h.Body(
			g.Raw(symbols),
			h.Header(
				h.H1(g.Text("Image backup report")),
				h.P(h.Strong(g.Text(r.Cluster)), g.Textf(" · %s · %s", scope, moment(r.ReadAt))),
			),
			h.Main(
				verdictCard(verdictOf(r, total.Tally), total),
				h.Div(h.ID("dates"), g.Map(datesOf(r.Details), dateCard)),
				h.Div(h.Class("pair"), registriesCard(registries), namespacesCard(namespaces)),
				h.Div(h.Class("pair"), sizesCard(sizesOf(namespaces), r.Usage), storesCard(r.Details)),
				imagesCard(rowsOf(r.Images), registries, namespaces),
			),
			h.Footer(g.Textf("Written by imagevault %s from the cluster's own records. "+
				"An image is in use if a pod, a workload's template or a node refers to it. "+
				"It is backed up if each store that a policy names has it, checked against its digest when it was copied. "+
				"Verification reads the stores back later.", r.Version)),
			h.Script(h.Type("module"), g.Raw(script)),
		),
	))
}

// hash names an inline style or script in a Content-Security-Policy.
func hash(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

func verdictCard(v verdict, total group) g.Node {
	notes := func(notes []string) g.Node {
		return h.Ul(h.Class("notes"), g.Map(notes, func(note string) g.Node { return h.Li(g.Text(note)) }))
	}
	return h.Section(h.ID("verdict"), h.Class("card "+string(v.Tone)),
		h.H2(icon(v.Tone), g.Text(v.Headline)),
		g.If(total.Images > 0, g.Group{bar(total), legend(total.Tally)}),
		g.If(len(v.Notes) > 0, folded(v.Notes, 5, notes)),
	)
}

func dateCard(d date) g.Node {
	return h.Section(h.Class("card"),
		h.H2(g.Text(d.Title)),
		h.P(h.Class("value"), icon(d.Tone), g.Text(d.Value)),
		g.If(!d.At.IsZero(), h.P(g.Text(moment(d.At)))),
		h.P(muted(d.Detail)),
	)
}

func storesCard(details *coverage.Details) g.Node {
	check := func(name string, d date) g.Node {
		if !d.At.IsZero() {
			d.Value = moment(d.At)
		}
		return g.Group{h.Dt(g.Text(name)), h.Dd(icon(d.Tone), g.Text(" "+d.Value), h.Small(g.Text(d.Detail)))}
	}
	return card("stores", "Stores",
		h.P(muted("A store is where the copies are kept. A replica is a second store that follows it.")),
		g.If(len(details.Stores) == 0, h.P(g.Text("There is no ImageStore."))),
		g.Map(details.Stores, func(store coverage.Store) g.Node {
			isReplica := store.ReplicaOf != ""
			return g.Group{
				h.H3(g.Text(store.Name+" "), h.Span(muted(store.Location), g.If(isReplica, g.Text(" · replica of "+store.ReplicaOf)))),
				h.Dl(
					g.If(!store.Ready, g.Group{h.Dt(g.Text("State")), h.Dd(icon(bad), g.Text(" Not ready"))}),
					check("Verified", verificationOf(store, details.ReadAt)),
					g.If(isReplica, check("Replicated", replicationOf(store, details.ReadAt))),
				),
			}
		}),
	)
}

func card(id, title string, content ...g.Node) g.Node {
	return h.Section(h.ID(id), h.Class("card"), h.H2(g.Text(title)), g.Group(content))
}

func icon(t tone) g.Node {
	return h.SVG(h.Class("icon "+string(t)), h.Aria("hidden", "true"), g.El("use", h.Href("#"+string(t))))
}

// muted gives an element its text and a quiet colour.
func muted(text string) g.Node { return g.Group{h.Class("muted"), g.Text(text)} }

// folded shows the head of a list, and the rest when the reader asks for it.
func folded[T any](items []T, most int, list func([]T) g.Node) g.Node {
	head, rest := fold(items, most)
	return g.Group{list(head), g.If(len(rest) > 0, h.Details(h.Summary(g.Text(number(len(rest))+" more ")), list(rest)))}
}
