package cmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/doctor"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
)

// commandResult is what a command prints, as text or as JSON.
type commandResult interface{ Print(*printer.Printer) }

// checkedResult is a commandResult that also determines the exit code.
type checkedResult interface{ Err() error }

var _, _, _ checkedResult = (*Plan)(nil), (*Status)(nil), (*doctor.Report)(nil)

// printResult prints output, unless err is set. It returns the error of a checkedResult.
func (p *plugin) printResult(output commandResult, err error) error {
	if err != nil {
		return err
	}
	if p.outputFormat == "json" {
		p.stdout.PrintJSON(output)
	} else {
		output.Print(p.stdout)
	}
	if checked, ok := output.(checkedResult); ok {
		return checked.Err()
	}
	return nil
}

func (p *plugin) printProgress(line string) { p.stderr.PrintLinef("%s", line) }

// confirmAction prints summary and then prompts for confirmation, unless skipConfirmation is set.
func (p *plugin) confirmAction(ctx context.Context, skipConfirmation bool, summary commandResult, prompt string) error {
	summary.Print(p.stderr)
	if skipConfirmation || p.stderr.PromptConfirmation(ctx, p.In, prompt) {
		return nil
	}
	return clierror.NewCheckFailed("Declined", "nothing was changed; pass --yes to skip the prompt")
}

func formatReason(reason, message string) string {
	if reason == "" || message == "" {
		return cmp.Or(reason, message)
	}
	return fmt.Sprintf("%s: %s", reason, message)
}
