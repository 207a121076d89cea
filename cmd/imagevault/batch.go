package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize/english"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/transfer"
)

// batch runs a command over several images and prints the outcome. If one image fails, the others go on,
// and the exit status is not zero.
type batch struct {
	results, progress *log.Logger // a Logger keeps concurrent lines whole
	refs              []imageref.Ref
	invalid           int
	// refused are the refs that fail without being worked on.
	refused map[imageref.Ref]error
	// each sets how many images are worked on at a time.
	each func(context.Context, []imageref.Ref, func(int, imageref.Ref))
	// summary, if set, ends the closing line. Without it there is none.
	summary func() string
	// bars is nil unless the run is shown on a terminal.
	bars *bars
}

func newBatch(cmd *cobra.Command) *batch {
	return &batch{results: log.New(cmd.OutOrStdout(), "", 0), progress: progressOf(cmd), each: transfer.Each[imageref.Ref]}
}

// newSelectedBatch returns the batch of a selection. It prints the misses and counts them as failures.
func newSelectedBatch(cmd *cobra.Command, chosen selection.Selection) *batch {
	images := newBatch(cmd)
	images.refs = chosen.Refs
	images.refused = chosen.Refused
	for _, miss := range chosen.Misses {
		images.reject(miss)
	}
	return images
}

// reject prints why an argument names no image, and counts it as a failed image.
func (b *batch) reject(err error) {
	b.progress.Print(err)
	b.invalid++
}

// run works on every image, and prints the result line that work returns.
func (b *batch) run(ctx context.Context, doing string, work func(imageref.Ref) (string, error)) error {
	var succeeded atomic.Int64
	failures := make([]bool, len(b.refs))
	b.bars = showBars(doing, len(b.refs), b.progress, b.results)
	b.each(ctx, b.refs, func(i int, ref imageref.Ref) {
		if b.bars == nil {
			b.progress.Printf("[%d/%d] %s %s", i+1, len(b.refs), doing, ref)
		} else {
			defer b.bars.images.Increment()
		}
		result, err := "", b.refused[ref]
		if err == nil {
			result, err = work(ref)
		}
		if err == nil {
			b.results.Print(result)
			succeeded.Add(1)
		} else if ctx.Err() == nil {
			b.progress.Printf("failed %s: %v", ref, err)
			failures[i] = true
		}
	})
	if b.bars != nil {
		b.bars.close()
	}
	b.list(failures)
	if b.summary != nil {
		b.progress.Printf("%s, %s", english.Plural(int(succeeded.Load()), "image", ""), b.summary())
	}
	total := int64(len(b.refs) + b.invalid)
	switch failed := total - succeeded.Load(); {
	case failed == 0:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted with %d of %d images left: run the command again to continue", failed, total)
	default:
		return fmt.Errorf("%d of %d images failed", failed, total)
	}
}

// list repeats the names of the failed images, which may have scrolled away in a long run.
func (b *batch) list(failures []bool) {
	if len(b.refs) < 2 || !slices.Contains(failures, true) {
		return
	}
	b.progress.Print("These failed:")
	for i, ref := range b.refs {
		if failures[i] {
			b.progress.Print("  ", ref)
		}
	}
}

// track shows a transfer's downloads as progress bars, and its totals in the closing line.
func (b *batch) track(traffic *transfer.Traffic) {
	traffic.Watch = b.watch
	b.summary = traffic.String
}

// watch shows a download, if there are bars.
func (b *batch) watch(blob ocispec.Descriptor) (arrived func(int), done func()) {
	if b.bars == nil {
		return func(int) {}, func() {}
	}
	return b.bars.watch(blob)
}
