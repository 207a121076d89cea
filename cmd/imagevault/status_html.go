package main

import (
	"cmp"
	"io"
	"runtime/debug"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/report"
)

func (f *statusFlags) writeHTML(out io.Writer, status statusReport, details *coverage.Details) error {
	build, _ := debug.ReadBuildInfo()
	config, _ := f.cluster.load().RawConfig() // it has been read before, and a pod has none
	page := report.Report{
		Details: details, Complete: status.Complete, Version: versionOf(version, build),
		Cluster: cmp.Or(f.cluster.overrides.CurrentContext, config.CurrentContext, "this cluster"),
	}
	if status.Store != nil {
		page.Usage = &status.Store.Total
	}
	return report.Write(out, page)
}
