package main

import (
	"context"
	"io"
	"log"
	"os"
	"sync/atomic"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	barWidth = 30
	// barStep is how many bytes move a bar. Smaller blobs come and go too fast to be seen, and get none.
	barStep = 256 << 10
)

type progressKey struct{}

// logProgress gives a command one logger for its progress and its long waits, so that bars can make room for both.
func logProgress(cmd *cobra.Command) {
	logger := log.New(cmd.ErrOrStderr(), "", 0)
	cmd.SetContext(waiting.WithObserver(context.WithValue(cmd.Context(), progressKey{}, logger), waiting.Log(logger)))
}

func progressOf(cmd *cobra.Command) *log.Logger {
	return cmd.Context().Value(progressKey{}).(*log.Logger)
}

// bars shows a run on a terminal: one bar for the images, and one for each download under way.
type bars struct {
	display *mpb.Progress
	images  *mpb.Bar
	outputs map[*log.Logger]io.Writer
}

// showBars returns nil unless progress goes to a terminal. Until close, whatever the loggers write
// to a terminal appears above the bars.
func showBars(doing string, images int, progress, results *log.Logger) *bars {
	if !isTerminal(progress.Writer()) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	b := &bars{display: mpb.New(mpb.WithOutput(progress.Writer()), mpb.WithWidth(barWidth)), outputs: map[*log.Logger]io.Writer{}}
	b.images = b.add(doing, int64(images), decor.CountersNoUnit("%d / %d images"))
	for _, logger := range []*log.Logger{progress, results} {
		if isTerminal(logger.Writer()) {
			b.outputs[logger] = logger.Writer()
			logger.SetOutput(b.display)
		}
	}
	return b
}

func isTerminal(output io.Writer) bool {
	file, ok := output.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// add makes a bar that stays until it is aborted. A download that starts again can pass its total,
// and the display must outlive the last image's result line.
func (b *bars) add(name string, total int64, counters decor.Decorator) *mpb.Bar {
	bar := b.display.AddBar(0, mpb.PrependDecorators(decor.Name(name, decor.WCSyncSpaceR)), mpb.AppendDecorators(counters))
	bar.SetTotal(total, false)
	return bar
}

func (b *bars) watch(blob ocispec.Descriptor) (arrived func(int), done func()) {
	if blob.Size < barStep {
		return func(int) {}, func() {}
	}
	bar := b.add(blob.Digest.Encoded()[:12], blob.Size, decor.CountersKibiByte("% .1f / % .1f"))
	var total atomic.Int64
	return func(n int) {
		if now := total.Add(int64(n)); now/barStep != (now-int64(n))/barStep {
			bar.SetCurrent(min(now, blob.Size))
		}
	}, func() { bar.Abort(true) }
}

func (b *bars) close() {
	b.images.Abort(true)
	b.display.Wait()
	for logger, output := range b.outputs {
		logger.SetOutput(output)
	}
}
