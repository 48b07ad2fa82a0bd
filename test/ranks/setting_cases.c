/* Mistakes in the environment. Only the last rank makes them. */
#include <chorale_mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "test/ranks/cases.h"
#include "test/ranks/environment.h"

static void expect_setting_refused(struct team *team, struct setting setting)
{
    int culprit = team->size - 1;
    chorale_config config = team_config(team);
    if (team->rank == culprit)
        environment_push(setting.name, setting.value);
    chorale_status status = chorale_comm_init_mpi(team->mpi, &config, &team->comms[0]);
    if (team->rank == culprit) {
        if (expect_status(status, CHORALE_ERR_ARGUMENT, setting.name))
            expect_mention(setting.name);
        environment_pop();
    } else if (expect_status(status, CHORALE_ERR_PEER, setting.name)) {
        expect_rank_mention(culprit);
    }
    expect(team->comms[0] == NULL, "%s=%s made a communicator", setting.name, setting.value);
}

static void malformed_setting_fails_every_rank(struct team *team)
{
    static const struct setting malformed[] = {
        {"CHORALE_SLOT_BYTES", "plenty"}, {"CHORALE_SLOT_BYTES", "99999999999999999999k"},
        {"CHORALE_DEPTH", "-1"},          {"CHORALE_MAX_BLOCKS", "3x"},
        {"CHORALE_TIMEOUT", "soon"},
    };
    for (int i = 0; i < LENGTH(malformed) && team_disconnect(team); i++)
        expect_setting_refused(team, malformed[i]);
}

static void reconnect_capturing_stderr(struct team *team, char *text, size_t capacity)
{
    FILE *capture = tmpfile();
    int original = dup(STDERR_FILENO);
    if (!capture || original < 0 || dup2(fileno(capture), STDERR_FILENO) < 0)
        die("cannot capture stderr");
    chorale_config config = team_config(team);
    team_reconnect(team, &config);
    fflush(stderr);
    dup2(original, STDERR_FILENO);
    close(original);
    rewind(capture);
    text[fread(text, 1, capacity - 1, capture)] = '\0';
    fclose(capture);
}

static void misspelt_setting_warns_with_the_nearest_name(struct team *team)
{
    /* A new typo each time, since a process need not warn about the same one twice. */
    static int uses;
    char typo[] = "CHORALE_MAX_BLOCKS";
    typo[sizeof typo - 3] = (char)('L' + uses++ % 15);

    bool culprit = team->rank == team->size - 1;
    char text[2048];
    if (culprit) {
        environment_push("CHORALE_LOG", "warn");
        environment_push(typo, "1");
    }
    reconnect_capturing_stderr(team, text, sizeof text);
    if (culprit) {
        environment_pop();
        environment_pop();
        expect(strstr(text, typo) && strstr(text, "CHORALE_MAX_BLOCKS"),
               "with %s set, stderr has \"%s\"", typo, text);
    }
    expect_usable();
}

const struct rank_case setting_cases[] = {
    CASE(malformed_setting_fails_every_rank, INTERFACE, 1),
    CASE(misspelt_setting_warns_with_the_nearest_name, INTERFACE, 1),
    {0},
};
