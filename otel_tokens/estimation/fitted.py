"""Written by benchmarks/fit_estimator.py; docs/accuracy.md credits the data. Do not edit."""

# The arguments of TextModel, with the tables in hex.
TEXT: dict[str, tuple[str, str, float]] = {
    "o200k": (
        "056c7d36884858083478316e710071301e1cff31544b720440557863621b853a7aff277a88777c2d79607baeac0e5d28"
        "3b22c902b18535948f6f2f3c3d003b14965b0099007f7365541a5e4529b24d134e40786d3e0820346882555f5d231e5e"
        "8a5369641b310062062d1e3400b2484e0e2c3f81605e400d4e3f324d6455175f3825a35f58364454425a3a583f4d6b6d"
        "39758034737a70354106684c5a584938686e77002d8700743e3d4d18595c2c408176694305035a3b545357065930523f"
        "7d3f68361a6311645a970014145a4e520032432d78254d5a5568405f450040316f72bb503c1711178465402f12560d3a"
        "4a23466a52212f5d452c311d42474a00",
        "12320e0027001c0927242a0c3406394200005e19030ea5014d2d250231140b2b0a15390014091f001c000c411d1e2200"
        "00031e00080b7807200000003519000326261c2062ff002626282626d8272404070b282626263018170a4a0026262626"
        "0000071a1f3d181969484404142a26429b262626262626262626262626262626",
        0.0456,
    ),
    "cl100k": (
        "056e763b8b504d373a783b6b65217432221dff235b4b5a3a37409150522d7d3c81ff288280797b3d626085a19a256434"
        "361dbf03ae8b3c46916d40413419380a93550091007f725f512c695009ab490a4530756941070f4a66874056612b1455"
        "7f4f61671f4c0061002d242a008b32484542645b61494914485b42393c584460301daa7058303a50405a3050254e6f6c"
        "2f77874e61826f3d5108664b594f4f30566a7800258c004b323a4d0e4d5c1835757368420a005f56555a6c0045495249"
        "884082442c613676499c00180d5a4d5723123d488c31555b5461526b41004e2d716db54d3a140e2b8562503513560c3b"
        "48223869352934654e2b3d233c225200",
        "044e0010272338391b2f2e205942466c260038261535ff0d4748323a600f1b4c11233b0039055b002e00234a69487f10"
        "29154c172600bb0b290016007c3a13002626002683f3042626282626ce27574e0614272626262d54373a610b26262626"
        "2c0000150d65092c6850961c0607264182262626262626262626262626262626",
        0.0767,
    ),
    "gemma": (
        "03658f3575766967809f6a6e730073342517ff3e5e6e737b7c73847c65128a4583f7805d8594694a967f82bac84e733d"
        "4220ba02d2473e2a784831463c064418986b59b5005e7353688f769e81a97139898e6e476d16144e187c1b484f230035"
        "80597d538830006900050f2800722943946d823d78213d224d5f3b1317563f5772708f59635145531559144e3a535a64"
        "727a783ba8494d472a05642e5a6112338b7f7b2f8577000524000f114f761844907d704368145e4e5249190040304b28"
        "8d5b6e426e5c1767693a021a0a5a444d006357268657475759703d776600502d836ea6476c00203b8b47362a0a5b0942"
        "461e3b6626443c4d5c41372b382f3e00",
        "10150d002100090a16131e042306311c140049140017880b2b270e0a2c010d27001b38000f0c110017010438051a1800"
        "00052000000376001800000031190000262657214dd0002626282626812725150d0a272626262a25171d2f0026262626"
        "0000070f27301e1f562b480c1f33263a46262626262626262626262626262626",
        0.0464,
    ),
    "claude-3": (
        "06ad9a35507a582a8cb8607b740f6045362eff2f0d3f77375a597e5983708a556cff21cf81a66539b65c94c3ab727653"
        "3b17ad05c2674795655532444416541db1904ace0073735c5ba5928a7e8184007ca96656592d1a332477385a523c3043"
        "7b3e63436744005e0115303805c4415b5177914b758a3210554f2f425751006d5456bd636b4b4457274f275830536771"
        "6487872f8f66764a2005532e514f4b427c859f456c730640421983125c76273e846a613f45265453565d240235496b37"
        "936763354f5e189973339000095a4b57375e45403e6e605f53544e7a71005938859ab4415e004a5f9568453b1651064e"
        "2d009f48592c3a4f5f29224144153200",
        "171c1c1a1e14380640441f572e5b544b1c193e4503206400560d4b0340203b8d27034f001f1546092000165526223a00"
        "23311a12181f4e3f355930176629001c26260e008d500026262826260a2728220007282626262b3635334a1e26262626"
        "1625161a23322a37615225413a482627ce262626262626262626262626262626",
        0.1075,
    ),
    "claude-4.7": (
        "1f8ea028275f64438fc56067581759569573a42d196bb1807a4e878063596d547fa322d070a88d419a7a79cd78b54942"
        "1c19a206b0b2177253a23d6e3f196c197d3d1fd10057635962a580324596830089b647866c562d4e4c83575a5d431261"
        "623b873f84490060074e428304c3937b5e6d934f586947245564433f35546e491f46ff6668763f534160425580587779"
        "557e71208165895152146a4f575491467076ad79465c1b367f10bf007674873274314c4549117b535a5b103965638375"
        "a96c9638485f6c976a004000145a77692bd76d38424c785f5759696d5b005f2182a0bf346c4d7f4eab7655954b543800"
        "1634454c27212d4073415b37510b2500",
        "1d242b1d241e3f11454227422d644e4624143e3700206000421c480d462144842016590c17213e1422001858282a3300"
        "28311528121f3f3b2d5432196133002326262d008f76002626282626142726210003282626262a34302e4c2526262626"
        "193e1c1020321d2e59541b2f44562623c2262626262626262626262626262626",
        0.1341,
    ),
    "generic": (
        "056d833a89585a355286476e720b74381f1dff2e4a4e6a32584989696c2b823e7dff3c6d9284703685608aafb2336830"
        "3720be03c27b2f5e805f3044390e3e0d8f53129b0063715e5454645744ac561a5b5c70644e0d1840548b44555b140e53"
        "87547269454000610322173a009046504c4b496a684645214c49393e345e265b4538a0666144445333622553364c6667"
        "48828d3972546a3e360763405c56572e6d6d78084982004c3d1c420d51701c3f85706b4722015749524b450949375c3e"
        "84396f3e306014635671000f115a47540b43443279384a605465447550004a2b7675b34b4907142988614e310956093d"
        "4a2142663f2933504e34362342394900",
        "152b0b0026071f1925352a1b3b1a375305005616021fce073e351f0b4516194605183f00280d2f001a000f3c272e4300"
        "0d1331061100900f20000c00532000002626242b7eda002626282626bf27321b070c282626262e2a1b20470026262626"
        "070000160a320c0f5b455e090b23263e72262626262626262626262626262626",
        0.0594,
    ),
}

# The fields of Framing that are not zero.
FRAMING: dict[str, dict[str, float]] = {
    "claude-4": {
        "request": 4.0,
        "message": 3.0,
        "assistant": 3.0,
        "call": 25.0,
        "further_call": 23.0,
        "call_name": 1.6,
        "argument": 12.0,
        "result": 20.0,
        "further_result": 48.8,
        "tools": 313.0,
        "tools_in_responses": 313.0,
        "tool": 6.0,
        "forced": 2.0,
        "named": -29.0,
        "thinking": 29.0,
        "schema": 130.0,
        "schema_text": 1.0,
    },
    "claude-3": {
        "request": 4.0,
        "message": 3.0,
        "assistant": 3.0,
        "call": 25.0,
        "further_call": 22.0,
        "call_name": 1.0,
        "argument": 12.0,
        "result": 20.0,
        "further_result": 20.0,
        "tools": 264.0,
        "tools_in_responses": 264.0,
        "tool": 3.0,
        "forced": 76.0,
        "thinking": 29.0,
        "schema": 130.0,
        "schema_text": 1.0,
    },
    "claude-4.6": {
        "request": 4.0,
        "message": 3.0,
        "assistant": 3.0,
        "call": 25.0,
        "further_call": 22.0,
        "call_name": 1.0,
        "argument": 12.0,
        "result": 20.0,
        "further_result": 20.0,
        "tools": 497.0,
        "tools_in_responses": 497.0,
        "tool": 3.0,
        "forced": 92.0,
        "thinking": 29.0,
        "schema": 130.0,
        "schema_text": 1.0,
    },
    "claude-4.5": {
        "request": 4.0,
        "message": 3.0,
        "assistant": 3.0,
        "call": 25.0,
        "further_call": 30.29,
        "call_name": 2.14,
        "argument": 13.29,
        "result": 20.0,
        "further_result": 23.14,
        "tools": 496.0,
        "tools_in_responses": 496.0,
        "tool": 3.0,
        "forced": 94.0,
        "named": 6.38,
        "named_name": 0.88,
        "thinking": 29.0,
        "schema": 111.61,
        "schema_text": 1.27,
    },
    "claude-4.7": {
        "request": 8.0,
        "message": 3.0,
        "assistant": 3.0,
        "call": 25.0,
        "further_call": 22.0,
        "call_name": 1.0,
        "argument": 12.0,
        "result": 20.0,
        "further_result": 20.0,
        "tools": 675.0,
        "tools_in_responses": 675.0,
        "tool": 3.0,
        "forced": 129.0,
        "thinking": 29.0,
        "schema": 130.0,
        "schema_text": 1.0,
    },
    "claude-4.8": {
        "request": 3.0,
        "message": 3.0,
        "assistant": 3.0,
        "call": 25.0,
        "further_call": 22.0,
        "call_name": 1.0,
        "argument": 12.0,
        "result": 20.0,
        "further_result": 20.0,
        "tools": 290.0,
        "tools_in_responses": 290.0,
        "tool": 3.0,
        "forced": 120.0,
        "thinking": 29.0,
        "schema": 130.0,
        "schema_text": 1.0,
    },
    "gemini-2.0": {"call_name": 1.15, "tool": 1.5},
    "gemini-2.5": {
        "message": 1.0,
        "system": 1.0,
        "assistant": 1.0,
        "call": 6.0,
        "further_call": 6.0,
        "call_name": 2.0,
        "argument": 3.0,
        "result": 6.0,
        "further_result": 6.0,
        "tool": -2.0,
    },
    "gemini-3": {
        "message": 1.0,
        "system": 1.0,
        "assistant": 1.0,
        "call": 6.0,
        "further_call": 6.0,
        "call_name": 2.0,
        "argument": 3.0,
        "result": 6.0,
        "further_result": 6.0,
        "tool": 1.0,
    },
    "gpt-oss": {
        "request": 66.0,
        "message": 4.0,
        "system": 4.0,
        "assistant": 4.0,
        "call": 7.0,
        "further_call": 8.0,
        "call_name": 2.0,
        "result": 7.0,
        "tools": 40.0,
        "tools_in_responses": 40.0,
        "schema": 12.0,
        "schema_text": 1.0,
    },
    "gpt-4o": {
        "request": 3.0,
        "message": 4.0,
        "system": 4.0,
        "assistant": 4.0,
        "call": 5.0,
        "further_call": 12.24,
        "call_name": 1.29,
        "result": 10.41,
        "tools": 13.88,
        "tools_in_responses": 10.12,
        "shared_system": 2.76,
        "tool": -0.12,
        "forced": -0.88,
        "named": 6.38,
        "named_name": 1.17,
        "serial": 18.0,
        "schema": 7.95,
        "schema_text": 1.0,
    },
    "gpt-4": {
        "request": 3.0,
        "message": 4.0,
        "system": 4.0,
        "assistant": 4.0,
        "call": 5.0,
        "further_call": 8.0,
        "call_name": 2.0,
        "result": 5.0,
        "tools": 16.0,
        "tools_in_responses": 14.0,
        "shared_system": 3.0,
        "named": 4.0,
        "named_name": 1.0,
        "serial": 18.0,
        "schema": 12.0,
        "schema_text": 1.0,
    },
    "gpt-5": {
        "request": 2.0,
        "message": 4.0,
        "system": 4.0,
        "assistant": 5.0,
        "call": 7.0,
        "further_call": 8.0,
        "call_name": 4.0,
        "result": 7.0,
        "tools": 98.5,
        "tools_in_responses": 16.5,
        "tool": -1.5,
        "forced": -1.0,
        "named": -0.5,
        "schema": 12.0,
        "schema_text": 1.0,
    },
    "generic": {
        "request": 4.0,
        "message": 5.0,
        "system": 5.0,
        "assistant": 5.0,
        "further_text": 1.0,
        "call": 16.0,
        "further_call": 12.0,
        "call_name": 1.0,
        "result": 11.0,
        "further_result": 7.0,
        "tools": 70.0,
        "tools_in_responses": 70.0,
        "tool": 1.0,
        "schema_text": 0.3,
    },
    "nova-1": {
        "assistant": 5.0,
        "further_text": 1.0,
        "call": 16.0,
        "further_call": 12.0,
        "call_name": 1.0,
        "result": 20.0,
        "further_result": 7.0,
        "tools": 333.0,
        "tools_in_responses": 330.0,
        "tool": 1.0,
        "schema_text": 0.3,
    },
    "nova-2": {
        "request": 1.0,
        "further_text": 1.0,
        "call": 16.0,
        "further_call": 12.0,
        "call_name": 1.0,
        "result": 11.0,
        "further_result": 7.0,
        "tools": 840.0,
        "tools_in_responses": 330.0,
        "tool": 1.0,
        "schema_text": 0.3,
    },
    "command": {"message": 2.0, "call_name": 1.0, "tools": 15.0},
}
