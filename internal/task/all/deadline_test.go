package all_test

import (
	"bytes"
	"log"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
)

func lastEvents(t *testing.T, output string) map[int]work.Event {
	events := map[int]work.Event{}
	require.NoError(t, work.ReadEvents(strings.NewReader(output), func(event work.Event) { events[event.Index] = event }))
	return events
}

func TestJobWithoutProgressEndsItselfAndLogsEveryAnswer(t *testing.T) {
	digest := lab.PushImage(t, upstream(t).Host+"/prompt:v1")
	order := exportOrder(t, backend.Location{Directory: t.TempDir()}, func(r *http.Request) {
		if strings.Contains(r.URL.Path, "/silent/") {
			<-r.Context().Done()
		}
	}, "/silent:v1", "/prompt:v1")
	order.DeadlineSeconds = 4

	var output bytes.Buffer
	report := run(t.Context(), t, order, log.New(&output, "", 0))
	require.Nil(t, report.Fault)
	require.Len(t, report.Answers, 2)
	require.Equal(t, digest, report.Answers[0].Digest)
	require.Equal(t, "DeadlineExceeded", report.Answers[1].Fault.Reason)
	events := lastEvents(t, output.String())
	for _, answer := range report.Answers {
		require.Equal(t, work.Event{Index: answer.Index, Answer: &answer, StoreID: order.StoreID}, events[answer.Index])
	}
}
